#include "table/store.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/prefetch.h"
#include "table/sum_order.h"

namespace flotilla::table {
namespace {

std::vector<size_t> state_sizes(const Layout& layout, const Store::Options& options) {
  std::vector<size_t> sizes(layout.parameters.size());
  for (size_t p = 0; p < options.optimizers.size(); ++p) {
    sizes[p] = options.optimizers[p].state_size();
  }
  return sizes;
}

}  // namespace

Store::Store(const Layout& layout, Options options, const backend::HostDevice& device)
    : layout_(layout),
      options_(std::move(options)),
      program_(layout, options_.optimizers),
      device_(device),
      team_(options_.threads, "store"),
      members_(options_.threads),
      dense_(layout, dense_blocks(layout, options_.shards, options_.home),
             state_sizes(layout, options_), options_.seed, device) {
  admit(options_.shards);
  options_.policies.resize(layout.tables.size());
  lookups_.resize(layout.tables.size());
  expired_.resize(layout.tables.size());
  for (Member& member : members_) {
    if (options_.spill) member.arena.avoid_huge_pages();
    member.tallies.resize(layout.tables.size());
    member.terms.resize(layout.tables.size());
    member.staged.resize(layout.tables.size());
  }
  for (const Parameter& parameter : layout.parameters) {
    seeds_.push_back(parameter.seed(options_.seed));
  }
  lay_out_rows();
}

// A new shard goes to the thread that has the fewest.
void Store::admit(const ShardSet& shards) {
  std::vector<size_t> loads(members_.size());
  for (size_t shard = 0; shard < kShards; ++shard)
    loads[member_of_shard_[shard]] += admitted_[shard] ? 1 : 0;
  for (size_t shard = 0; shard < kShards; ++shard) {
    if (!shards[shard] || admitted_[shard]) continue;
    member_of_shard_[shard] = static_cast<size_t>(std::ranges::min_element(loads) - loads.begin());
    ++loads[member_of_shard_[shard]];
  }
  admitted_ |= shards;
}

void Store::drop_rows() {
  for (Member& member : members_) {
    for (RowIndex& rows : member.tables) rows.keep_if([](uint64_t /*id*/) { return false; });
    for (Tally& tally : member.tallies) tally.rows = {};
  }
  ++moves_;
}

void Store::hold(const ShardSet& shards) {
  if (would_drop(shards)) {
    team_.run([&](size_t member) {
      for (RowIndex& rows : members_[member].tables) {
        rows.keep_if([&](uint64_t id) { return shards[shard_of(id)]; });
        rows.trim();
      }
      for (Tally& tally : members_[member].tallies) {
        for (size_t shard = 0; shard < kShards; ++shard) tally.rows[shard] *= shards[shard] ? 1 : 0;
      }
    });
    for (size_t table = 0; options_.spill && table < layout_.tables.size(); ++table) {
      options_.spill->drop(table, admitted_ & ~shards);
      options_.beat();
    }
    ++moves_;
  }
  admitted_ &= shards;
  admit(shards);
  if (std::exchange(options_.shards, shards) == shards) return;
  changes_.reset();
  expired_period_.reset();
  DenseStore dense(layout_, dense_blocks(layout_, shards, options_.home),
                   state_sizes(layout_, options_), options_.seed, device_);
  for (size_t b = 0; b < dense_.blocks().size(); ++b) {
    const auto kept = dense.find(dense_.blocks()[b].parameter, dense_.blocks()[b].offset);
    if (!kept) continue;
    std::ranges::copy(dense_.weights(b), dense.weights(*kept).begin());
    std::ranges::copy(dense_.state(b), dense.state(*kept).begin());
  }
  dense_ = std::move(dense);
}

// A row is its weights, and then their state.
void Store::lay_out_rows() {
  const auto& optimizers = options_.optimizers;
  state_runs_.resize(layout_.parameters.size());
  for (const TableLayout& table : layout_.tables) {
    std::vector<RowRun>& runs = runs_.emplace_back();
    size_t floats = table.width;
    for (const size_t p : table.parameters) {
      if (optimizers.empty()) break;
      const Parameter& parameter = layout_.parameters[p];
      if (runs.empty() || !program_.are_alike(runs.back().parameter, p)) {
        runs.push_back({p, {parameter.offset, 0, floats}});
      }
      runs.back().segment.width += parameter.size();
      floats += optimizers[p].row_state_size(parameter.size());
    }
    for (const size_t p : table.parameters) {
      for (const auto& [first, segment] : runs) {
        const size_t within = layout_.parameters[p].offset - segment.offset;
        if (within >= segment.width) continue;
        size_t at = segment.state_offset + within;
        for (size_t plane = 0; plane < optimizers[first].state_size(); ++plane) {
          state_runs_[p].push_back(
              {std::exchange(at, at + segment.width), layout_.parameters[p].size()});
        }
        if (optimizers[first].is_row_wise()) state_runs_[p].push_back({at, 1});
      }
    }
    const Policy& policy = options_.policies[formats_.size()];
    const bool has_mark =
        options_.tracks_changes || options_.spill || policy.admits() || policy.expires();
    tables_of_.push_back(formats_.size());
    formats_.push_back({table.width, floats, table.has_counts, has_mark, policy.precision});
  }
  for (size_t table = 0; table < layout_.tables.size(); ++table) {
    candidates_of_.push_back(options_.policies[table].admit_after > 1 ? formats_.size() : 0);
    if (candidates_of_.back() == 0) continue;
    tables_of_.push_back(table);
    formats_.push_back({.has_mark = true});
  }
  for (Member& member : members_) {
    for (const RowFormat& each : formats_) member.tables.emplace_back(each.stored(), member.arena);
  }
}

Mark Store::fresh_mark(Mark mark) const {
  mark.period = static_cast<uint16_t>(period_);
  mark.save = save_ % Mark::kSaves;
  return mark;
}

void Store::set_zeroed(std::span<const uint64_t> parameters) {
  zeroed_.assign(parameters.begin(), parameters.end());
  std::ranges::sort(zeroed_);
}

float* Store::create_row(Member& own, size_t table, uint64_t id, Unknown unknown) {
  if (!admitted_[shard_of(id)]) throw Error("the id {} belongs to another pserver", id);
  const RowFormat& format = formats_[table];
  float* row = own.tables[table].insert(id, mix(id));
  ++own.tallies[table].rows[shard_of(id)];
  own.tallies[table].admissions[shard_of(id)] += unknown == Unknown::kCreate ? 1 : 0;
  format.set_mark(row, fresh_mark());
  if (unknown == Unknown::kCreateBlank) return row;
  if (format.is_narrow()) own.record.assign(format.whole, 0);
  float* wide = format.is_narrow() ? own.record.data() : row;
  for (const size_t p : layout_.tables[table].parameters) {
    const Parameter& parameter = layout_.parameters[p];
    if (!zeroed_.empty() && std::ranges::binary_search(zeroed_, p)) continue;
    device_.initialize(parameter.initializer, seeds_[p], id,
                       {wide + parameter.offset, parameter.shape[0]});
  }
  if (unknown == Unknown::kCreateAlways && format.has_counts)
    std::ranges::copy(options_.policies[table].first_counts(), wide + format.weights());
  if (format.is_narrow()) format.narrow(wide, std::nullopt, row);
  return row;
}

// For an id whose row is not in memory.
float* Store::find_missing(Member& own, size_t table, uint64_t id, Unknown unknown) {
  const size_t index = candidates_of_[table];
  const auto find_candidate = [&] {
    return index > 0 ? own.tables[index].find(id, mix(id)) : nullptr;
  };
  if (options_.spill && find_candidate() == nullptr) {
    if (float* row = load(own, table, id)) return row;
  }
  if (unknown == Unknown::kZeros) return nullptr;
  if (unknown != Unknown::kCreate || !options_.policies[table].admits())
    return create_row(own, table, id, unknown);
  if (index > 0 && find_candidate() == nullptr)
    formats_[index].set_mark(own.tables[index].insert(id, mix(id)), fresh_mark());
  return nullptr;
}

void Store::edit_rows(size_t table, std::span<const uint64_t> ids, Unknown unknown,
                      const std::function<void(size_t, float*, Mark&)>& edit) {
  std::vector<uint32_t> counts(table + 1);
  counts.back() = static_cast<uint32_t>(ids.size());
  std::vector<float*> found(ids.size());
  read_rows({counts, ids}, unknown, nullptr, found.data(), 0);
  const RowFormat& format = formats_[table];
  std::vector<float> wide(format.is_narrow() ? format.whole : 0);
  for (size_t i = 0; i < ids.size(); ++i) {
    Mark mark = fresh_mark({});
    if (format.is_narrow()) format.widen(found[i], format.whole, wide.data());
    edit(i, format.is_narrow() ? wide.data() : found[i], mark);
    if (format.is_narrow()) format.narrow(wide.data(), std::nullopt, found[i]);
    format.set_mark(found[i], mark);
  }
  if (candidates_of_[table] > 0) erase_ids(candidates_of_[table], ids);
  relieve();
  options_.on_filling(table);
}

size_t Store::row_count(size_t table, const ShardSet& shards) const {
  size_t count = 0;
  for (size_t shard = 0; shard < kShards; ++shard) {
    if (shards[shard]) count += members_[member_of_shard_[shard]].tallies[table].rows[shard];
  }
  return count;
}

size_t Store::rows_in(const ShardSet& shards) const {
  size_t count = 0;
  for (size_t table = 0; table < layout_.tables.size(); ++table) count += row_count(table, shards);
  return count;
}

uint64_t Store::bytes() const {
  const std::vector<size_t> states = state_sizes(layout_, options_);
  uint64_t floats = 0;
  for (const Block& block : dense_.blocks()) floats += block.size * (1 + states[block.parameter]);
  return floats * sizeof(float) + resident_bytes();
}

size_t Store::row_floats(std::span<const uint32_t> counts, bool whole) const {
  const size_t tables = layout_.tables.size();
  size_t floats = 0;
  for (size_t i = 0; i < counts.size(); ++i) floats += counts[i] * row_width(i % tables, whole);
  return floats;
}

// Calls `visit(table, position, offset)` for the keys that are in the member's shards.
template <class Visit>
void Store::for_own_keys(size_t member, const Keys& keys, const Visit& visit) const {
  uint32_t position = 0;
  size_t offset = 0;
  for (size_t i = 0; i < keys.counts.size(); ++i) {
    const auto table = static_cast<uint32_t>(i % layout_.tables.size());
    const size_t width = row_width(table, keys.whole);
    for (const size_t end = position + keys.counts[i]; position < end; ++position) {
      if (owns(member, keys.ids[position])) visit(table, position, offset);
      offset += width;
    }
  }
}

// Calls `visit(search, was_missing)` for each of those keys. A search misses the cache twice, so
// buckets and rows are fetched some keys ahead.
template <class Visit>
void Store::find_rows(size_t member, const Keys& keys, Unknown unknown, const Visit& visit) {
  Member& own = members_[member];
  if (own.searches.size() < keys.ids.size()) own.searches.resize(keys.ids.size());
  Search* searches = own.searches.data();
  size_t count = 0;
  for_own_keys(member, keys, [&](uint32_t table, uint32_t position, size_t offset) {
    searches[count++] = {mix(keys.ids[position]), position, table, offset};
  });
  RowIndex* tables = own.tables.data();
  const auto fetch_bucket = [&](size_t i) {
    tables[searches[i].table].prefetch_bucket(searches[i].hash);
  };
  const auto fetch_row = [&](size_t i) {
    Search& search = searches[i];
    search.row = tables[search.table].guess(search.hash);
    if (search.row != nullptr)
      RowIndex::prefetch_row(search.row, layout_.tables[search.table].width);
  };
  in_stages<16>(count, fetch_bucket, fetch_row, [&](size_t i) {
    Search& search = searches[i];
    const uint64_t id = keys.ids[search.position];
    if (search.row == nullptr || RowIndex::id_of(search.row) != id)
      search.row = tables[search.table].find(id, search.hash);
    const bool is_missing = search.row == nullptr;
    if (is_missing) search.row = find_missing(own, search.table, id, unknown);
    visit(search, is_missing);
  });
}

void Store::read_rows(const Keys& keys, Unknown unknown, float* out, float** found,
                      size_t out_floats) {
  const bool trains = unknown == Unknown::kCreate;
  for (size_t i = 0; trains && i < keys.counts.size(); ++i)
    lookups_[i % lookups_.size()] += keys.counts[i];
  const bool has_spill = options_.spill != nullptr;
  team_.run([&](size_t member) {
    find_rows(member, keys, unknown, [&](const Search& search, bool was_missing) {
      if (was_missing && trains) ++members_[member].tallies[search.table].misses;
      if (has_spill && !was_missing) add_heat(search.table, search.row);
      if (found != nullptr) found[search.position] = search.row;
      if (search.offset >= out_floats) return;
      const RowFormat& format = formats_[search.table];
      const size_t width = keys.whole ? format.whole : format.width;
      float* to = out + search.offset;
      if (search.row == nullptr) {
        std::fill_n(to, width, 0.0F);
      } else if (format.is_narrow()) {
        format.widen(search.row, width, to);
      } else {
        std::copy_n(search.row, width, to);
      }
    });
  });
}

void Store::stage_dense(size_t member, std::span<const LaneGradient> gradients) {
  Member& own = members_[member];
  own.chain.clear();
  for (const LaneGradient& gradient : gradients) {
    if (gradient.dense != nullptr) own.chain.push_back({gradient.lane, gradient.dense});
  }
  for (size_t b = member; b < dense_.blocks().size(); b += members_.size()) {
    const size_t size = dense_.blocks()[b].size;
    const auto block = [&](const Term& term) {
      return Matrix{term.gradient + dense_.start(b), 1, size};
    };
    sum_in_tree_order(std::span(own.chain), [&](const Term& into, const Term& from) {
      device_.add(block(from), block(into));
    });
    own.finite &= device_.all_finite({block(own.chain[0]).data, size});
  }
}

// Calls `visit(table, row, its gradient)` for the rows that are in the member's shards, and notes
// the ids that have none.
template <class Visit>
void Store::for_own_rows(size_t member, const LaneGradient& gradient, const Visit& visit) {
  Member& own = members_[member];
  const auto take = [&](size_t table, uint32_t position, float* row, float* terms) {
    if (row != nullptr) return visit(table, row, terms);
    const float* counts = terms + formats_[table].weights();
    own.strangers.push_back({table, gradient.keys.ids[position], counts[0], counts[1]});
  };
  if (gradient.found == nullptr || gradient.moves != moves_) {
    find_rows(member, gradient.keys, Unknown::kCreate, [&](const Search& search, bool /*missing*/) {
      take(search.table, search.position, search.row, gradient.rows + search.offset);
    });
    return;
  }
  for_own_keys(member, gradient.keys, [&](uint32_t table, uint32_t position, size_t offset) {
    float* row = gradient.found[position];
    if (row == nullptr) [[unlikely]] {  // Another lane may have had it admitted since.
      const uint64_t id = gradient.keys.ids[position];
      row = own.tables[table].find(id, mix(id));
      if (row == nullptr) row = find_missing(own, table, id, Unknown::kCreate);
    }
    take(table, position, row, gradient.rows + offset);
  });
}

void Store::stage_rows(size_t member, std::span<const LaneGradient> gradients) {
  Member& own = members_[member];
  for (auto& staged : own.staged) staged.clear();
  own.strangers.clear();
  if (gradients.size() == 1) {
    for_own_rows(member, gradients[0], [&](size_t table, float* row, const float* gradient) {
      own.staged[table].push_back({row, gradient});
    });
    return;
  }
  for (auto& terms : own.terms) terms.clear();
  for (const LaneGradient& each : gradients) {
    for_own_rows(member, each, [&](size_t table, float* row, float* gradient) {
      own.terms[table].push_back({each.lane, gradient, row});
    });
  }
  for (size_t table = 0; table < own.terms.size(); ++table) sum_terms(own, table);
}

// Chains the terms of each row, with a hash table of the chains' ends, and adds each chain up.
void Store::sum_terms(Member& own, size_t table) {
  std::vector<Term>& terms = own.terms[table];
  own.slots.assign(std::bit_ceil(4 * terms.size() + 2), 0);
  const size_t mask = own.slots.size() - 1;
  for (uint32_t position = 0; position < terms.size(); ++position) {
    Term& term = terms[position];
    size_t at = mix(reinterpret_cast<uintptr_t>(term.row)) & mask;
    while (own.slots[at] != 0 && terms[own.slots[at] - 1].row != term.row) at = (at + 1) & mask;
    const uint32_t last = std::exchange(own.slots[at], position + 1);
    if (last == 0 || terms[last - 1].lane == term.lane) continue;
    terms[last - 1].next = position;
    term.is_first = false;
  }
  own.additions.clear();
  for (const Term& first : terms) {
    if (!first.is_first) continue;
    own.staged[table].push_back({first.row, first.gradient});
    if (first.next == 0) continue;
    own.chain.assign(1, first);
    while (own.chain.back().next != 0) own.chain.push_back(terms[own.chain.back().next]);
    sum_in_tree_order(std::span(own.chain), [&](const Term& into, const Term& from) {
      own.additions.push_back({into.gradient, from.gradient});
    });
  }
  device_.add_rows(own.additions, layout_.tables[table].width);
}

bool Store::stage(std::span<const LaneGradient> gradients) {
  invariant(!gradients.empty() && gradients[0].dense != nullptr);
  staged_dense_ = gradients[0].dense;
  const bool whole = gradients[0].keys.whole;
  if (whole && !device_.all_finite({staged_dense_, dense_.whole_size()})) return false;
  team_.run([&](size_t member) {
    members_[member].finite = true;
    if (!whole) stage_dense(member, gradients);
    stage_rows(member, gradients);
  });
  // Every sum of rows lies in some lane's array, and those are quickest to check whole.
  team_.run([&](size_t member) {
    for (size_t g = member; g < gradients.size(); g += members_.size()) {
      members_[member].finite &=
          device_.all_finite({gradients[g].rows, row_floats(gradients[g].keys.counts, whole)});
    }
  });
  return std::all_of(members_.begin(), members_.end(), [](const Member& m) { return m.finite; });
}

}  // namespace flotilla::table
