#include "table/store.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "table/sum_order.h"

namespace flotilla::table {

Store::Store(const Layout& layout, Options options, const backend::HostDevice& device)
    : layout_(layout),
      options_(std::move(options)),
      device_(device),
      team_(options_.threads, "store"),
      members_(options_.threads) {
  for (size_t shard = 0, owned = 0; shard < kShards; ++shard) {
    if (options_.shards[shard]) member_of_shard_[shard] = owned++ % members_.size();
  }
  for (Member& member : members_) member.staged.resize(layout.tables.size());
  for (const Parameter& parameter : layout.parameters) {
    seeds_.push_back(parameter.seed(options_.seed));
  }
  lay_out_rows();
  lay_out_blocks();
}

size_t Store::state_size(size_t parameter) const {
  return options_.optimizers.empty() ? 0 : options_.optimizers[parameter].state_size();
}

void Store::lay_out_rows() {
  const auto& optimizers = options_.optimizers;
  for (const TableLayout& shape : layout_.tables) {
    Table& table = tables_.emplace_back(Table{{}, shape.width, std::vector<RowIndex>(kShards)});
    if (optimizers.empty()) continue;
    for (const size_t p : shape.parameters) {
      const Parameter& parameter = layout_.parameters[p];
      if (table.runs.empty() || optimizers[table.runs.back().parameter] != optimizers[p]) {
        table.runs.push_back({p, {parameter.offset, 0, table.row_floats}});
      }
      table.runs.back().segment.width += parameter.size();
      table.row_floats += parameter.size() * state_size(p);
    }
  }
}

void Store::lay_out_blocks() {
  blocks_ = dense_blocks(layout_, options_.shards, options_.home);
  block_starts_.push_back(0);
  for (const Block& block : blocks_) {
    Buffer<float>& data = block_data_.emplace_back();
    data.reset_to_zeros(block.size * (1 + state_size(block.parameter)));
    layout_.parameters[block.parameter].initializer.fill(seeds_[block.parameter], block.offset,
                                                         data.span().first(block.size));
    block_starts_.push_back(block_starts_.back() + block.size);
  }
}

std::span<float> Store::block_weights(size_t block) {
  return block_data_[block].span().first(blocks_[block].size);
}

void Store::read_dense(float* out) {
  for (size_t b = 0; b < blocks_.size(); ++b) {
    std::copy_n(block_data_[b].data(), blocks_[b].size, out + block_starts_[b]);
  }
}

float* Store::create_row(size_t table, uint64_t id) {
  const size_t shard = shard_of(id);
  if (!options_.shards[shard]) throw Error("the id {} belongs to another pserver", id);
  Member& owner = members_[member_of_shard_[shard]];
  float* row = tables_[table].shards[shard].insert(id, tables_[table].row_floats, owner.arena);
  ++owner.rows;
  for (const size_t p : layout_.tables[table].parameters) {
    const Parameter& parameter = layout_.parameters[p];
    parameter.initializer.fill(seeds_[p], id, {row + parameter.offset, parameter.shape[0]});
  }
  return row;
}

float* Store::row(size_t table, uint64_t id) {
  float* found = tables_[table].shards[shard_of(id)].find(id);
  return found != nullptr ? found : create_row(table, id);
}

size_t Store::row_count(size_t table) const {
  size_t count = 0;
  for (const RowIndex& index : tables_[table].shards) count += index.size();
  return count;
}

size_t Store::row_count() const {
  size_t count = 0;
  for (const Member& member : members_) count += member.rows;
  return count;
}

std::vector<std::pair<uint64_t, const float*>> Store::sorted_rows(size_t table,
                                                                  size_t shard) const {
  const RowIndex& index = tables_[table].shards[shard];
  std::vector<std::pair<uint64_t, const float*>> rows;
  rows.reserve(index.size());
  // Reading the ids in a loop of their own lets the cache misses overlap.
  index.for_each([&](const float* row) { rows.emplace_back(0, row); });
  for (auto& [id, row] : rows) id = RowIndex::id_of(row);
  std::sort(rows.begin(), rows.end());
  return rows;
}

// Calls `visit(position, row)` for those of `ids` that are in the member's shards. A lookup misses
// the cache twice, so slots and rows are fetched some ids ahead.
template <class Visit>
void Store::find_rows(size_t member, size_t table, std::span<const uint64_t> ids, Unknown unknown,
                      const Visit& visit) {
  constexpr size_t kAhead = 16;
  std::vector<size_t>& mine = members_[member].positions;
  mine.clear();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (member_of_shard_[shard_of(ids[i])] == member) mine.push_back(i);
  }
  const auto index = [&](uint64_t id) -> RowIndex& { return tables_[table].shards[shard_of(id)]; };
  for (size_t i = 0; i < mine.size() + 2 * kAhead; ++i) {
    if (i < mine.size()) index(ids[mine[i]]).prefetch_slot(ids[mine[i]]);
    if (i >= kAhead && i - kAhead < mine.size()) {
      index(ids[mine[i - kAhead]]).prefetch_row(ids[mine[i - kAhead]]);
    }
    if (i < 2 * kAhead) continue;
    const size_t position = mine[i - 2 * kAhead];
    const uint64_t id = ids[position];
    float* found = index(id).find(id);
    visit(position,
          found == nullptr && unknown == Unknown::kCreate ? create_row(table, id) : found);
  }
}

void Store::read_rows(const Keys& keys, Unknown unknown, float* out, float** found) {
  team_.run([&](size_t member) {
    std::span<const uint64_t> ids = keys.ids;
    float* rows = out;
    for (size_t table = 0; table < tables_.size(); ++table) {
      const size_t width = layout_.tables[table].width;
      find_rows(member, table, ids.first(keys.counts[table]), unknown,
                [&](size_t position, float* row) {
                  float* to = rows + position * width;
                  row != nullptr ? std::copy_n(row, width, to) : std::fill_n(to, width, 0.0F);
                  if (found != nullptr) found[keys.ids.size() - ids.size() + position] = row;
                });
      ids = ids.subspan(keys.counts[table]);
      rows += keys.counts[table] * width;
    }
  });
}

void Store::stage_dense(size_t member, std::span<const LaneGradient> gradients) {
  Member& own = members_[member];
  own.terms.clear();
  for (const LaneGradient& gradient : gradients) {
    if (gradient.dense != nullptr) own.terms.push_back({gradient.lane, gradient.dense});
  }
  for (size_t b = member; b < blocks_.size(); b += members_.size()) {
    const auto block = [&](const Term& term) {
      return Matrix{term.gradient + block_starts_[b], 1, blocks_[b].size};
    };
    sum_in_tree_order(std::span(own.terms), [&](const Term& into, const Term& from) {
      device_.add(block(from), block(into));
    });
    own.finite &= device_.all_finite({block(own.terms[0]).data, blocks_[b].size});
  }
}

void Store::stage_table(size_t member, size_t table, std::span<const LaneGradient> gradients) {
  Member& own = members_[member];
  const size_t width = layout_.tables[table].width;
  own.terms.clear();
  for (size_t g = 0; g < gradients.size(); ++g) {
    const LaneGradient& gradient = gradients[g];
    const size_t count = gradient.keys.counts[table];
    float* rows = gradient.rows + own.floats_done[g];
    const std::span<const uint64_t> ids = gradient.keys.ids.subspan(own.ids_done[g], count);
    const auto add_term = [&](size_t position, float* found) {
      own.terms.push_back({gradient.lane, rows + position * width, found});
    };
    if (gradient.found == nullptr) find_rows(member, table, ids, Unknown::kCreate, add_term);
    for (size_t i = 0; gradient.found != nullptr && i < count; ++i) {
      if (member_of_shard_[shard_of(ids[i])] == member)
        add_term(i, gradient.found[own.ids_done[g] + i]);
    }
    own.ids_done[g] += count;
    own.floats_done[g] += count * width;
  }
  if (gradients.size() > 1) {
    std::sort(own.terms.begin(), own.terms.end(), [](const Term& a, const Term& b) {
      return a.row != b.row ? std::less()(a.row, b.row) : a.lane < b.lane;
    });
  }

  own.additions.clear();
  own.staged[table].clear();
  for (auto first = own.terms.begin(); first != own.terms.end();) {
    const auto end = std::find_if(first, own.terms.end(),
                                  [&](const Term& term) { return term.row != first->row; });
    sum_in_tree_order(std::span(first, end), [&](const Term& into, const Term& from) {
      own.additions.push_back({into.gradient, from.gradient});
    });
    own.staged[table].push_back({first->row, first->gradient});
    first = end;
  }
  device_.add_rows(own.additions, width);
}

bool Store::stage(std::span<const LaneGradient> gradients) {
  invariant(!gradients.empty() && gradients[0].dense != nullptr);
  staged_dense_ = gradients[0].dense;
  team_.run([&](size_t member) {
    Member& own = members_[member];
    own.finite = true;
    own.ids_done.assign(gradients.size(), 0);
    own.floats_done.assign(gradients.size(), 0);
    stage_dense(member, gradients);
    for (size_t table = 0; table < tables_.size(); ++table) stage_table(member, table, gradients);
  });
  // Every sum of rows lies in some lane's array, and those are quickest to check whole.
  team_.run([&](size_t member) {
    Member& own = members_[member];
    for (size_t g = member; g < gradients.size(); g += members_.size()) {
      own.finite &= device_.all_finite({gradients[g].rows, own.floats_done[g]});
    }
  });
  return std::all_of(members_.begin(), members_.end(), [](const Member& m) { return m.finite; });
}

void Store::commit(uint64_t examples) {
  invariant(staged_dense_ != nullptr);
  const float* dense = std::exchange(staged_dense_, nullptr);
  if (examples == 0) return;
  ++commits_;
  updates_.clear();
  for (const optim::Optimizer& optimizer : options_.optimizers) {
    updates_.push_back(optimizer.update(commits_, examples));
  }
  team_.run([&](size_t member) {
    for (size_t b = member; b < blocks_.size(); b += members_.size()) {
      const backend::RowPair block{block_data_[b].data(), dense + block_starts_[b]};
      device_.update_rows(updates_[blocks_[b].parameter], {0, blocks_[b].size, blocks_[b].size},
                          {&block, 1});
    }
    for (size_t table = 0; table < tables_.size(); ++table) {
      for (const RowRun& run : tables_[table].runs) {
        device_.update_rows(updates_[run.parameter], run.segment, members_[member].staged[table]);
      }
    }
  });
}

}  // namespace flotilla::table
