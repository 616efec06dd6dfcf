// How a transplant moves the values of the old model's pieces into a store.
#include <algorithm>

#include "roles/run/transplant.h"

namespace flotilla::roles {
namespace {

// For each block of a parameter, its number in the store if that has it.
std::vector<std::optional<size_t>> blocks_of(table::Store& store, size_t parameter) {
  std::vector<std::optional<size_t>> blocks;
  for (size_t offset = 0; offset < store.layout().parameters[parameter].size();
       offset += table::kBlockFloats)
    blocks.push_back(store.dense().find(parameter, offset));
  return blocks;
}

}  // namespace

// The columns that the old model has are written over afterwards.
void Transplant::prepare(table::Store& store) const {
  store.set_zeroed(zeroed_);
  for (size_t p = 0; p < matches_.size(); ++p) {
    const Parameter& own = job_.layout.parameters[p];
    if (matches_[p].silenced.empty()) continue;
    const auto blocks = blocks_of(store, p);
    for (size_t row = 0; row < own.shape[0]; ++row) {
      for (const size_t column : matches_[p].silenced) {
        const size_t offset = row * own.shape[1] + column;
        if (const std::optional<size_t> block = blocks[offset / table::kBlockFloats])
          store.dense().weights(*block)[offset % table::kBlockFloats] = 0;
      }
    }
  }
}

void Transplant::take(const table::Piece& piece, const table::ShardSet& shards,
                      table::Store& store) const {
  using Kind = table::PieceHeader::Kind;
  if (piece.header.kind == Kind::kBlock) return take_block(piece, store);
  for (size_t table = 0; table < old_tables_.size() && store.has_tables(); ++table) {
    const auto is_loaded = [&](size_t p) { return loads(p); };
    if (old_tables_[table] == piece.header.number &&
        (piece.header.has_rows() || piece.header.may_remove_rows()) &&
        std::ranges::any_of(job_.layout.tables[table].parameters, is_loaded))
      take_rows(piece, shards & store.shards(), table, store);
  }
}

void Transplant::take_block(const table::Piece& piece, table::Store& store) const {
  const table::PieceHeader& header = piece.header;
  const auto match = std::ranges::find(matches_, std::optional<size_t>(header.number), &Match::old);
  if (match == matches_.end()) return;
  const auto parameter = static_cast<size_t>(match - matches_.begin());
  const Parameter& old = old_.layout.parameters[header.number];
  if (old.sparse || header.floats == 0 || header.offset > old.size() ||
      header.count > old.size() - header.offset)
    throw InputError("a piece of it belongs to another model");
  const size_t old_columns = old.shape.back();
  const size_t columns = job_.layout.parameters[parameter].shape.back();
  const auto blocks = blocks_of(store, parameter);
  for (size_t i = 0; i < header.count; ++i) {
    size_t row = (header.offset + i) / old_columns;
    size_t column = (header.offset + i) % old_columns;
    if (!match->rows.empty()) row = match->rows[row];
    if (!match->columns.empty()) column = match->columns[column];
    if (row == kGone || column == kGone) continue;
    const size_t offset = row * columns + column;
    const std::optional<size_t> block = blocks[offset / table::kBlockFloats];
    if (!block) continue;
    const std::span<float> weights = store.dense().weights(*block);
    const std::span<float> state = store.dense().state(*block);
    weights[offset % table::kBlockFloats] = piece.values[i];
    if (!match->has_state || state.size() != (header.floats - 1) * weights.size()) continue;
    for (size_t plane = 1; plane < header.floats; ++plane)
      state[(plane - 1) * weights.size() + offset % table::kBlockFloats] =
          piece.values[plane * header.count + i];
  }
}

// A piece's row is its weights, any counts, and then each parameter's state.
void Transplant::take_rows(const table::Piece& piece, const table::ShardSet& shards, size_t table,
                           table::Store& store) const {
  std::vector<uint64_t> ids;
  std::vector<const float*> sources;
  for (size_t i = 0; i < piece.ids.size(); ++i) {
    if (!shards[table::shard_of(piece.ids[i])]) continue;
    ids.push_back(piece.ids[i]);
    sources.push_back(piece.values.data() + i * piece.header.floats);
  }
  if (piece.header.may_remove_rows()) return store.remove(table, ids);
  const TableLayout& own = job_.layout.tables[table];
  const TableLayout& old = old_.layout.tables[piece.header.number];
  std::vector<std::pair<size_t, Run>> moves;  // From an offset to a run.
  size_t floats = old.width;
  for (const size_t theirs : old.parameters) {
    const Parameter& parameter = old_.layout.parameters[theirs];
    for (const size_t p : own.parameters) {
      if (matches_[p].old != theirs) continue;
      moves.emplace_back(parameter.offset, Run{job_.layout.parameters[p].offset, parameter.size()});
      size_t from = floats;
      for (const Run run : matches_[p].has_state ? store.state_runs(p) : std::vector<Run>())
        moves.emplace_back(std::exchange(from, from + run.size), run);
    }
    floats += old_.optimizers[theirs].row_state_size(parameter.size());
  }
  // A model's rows are their weights alone.
  const size_t weights = old.width - (old.has_counts ? kCountFloats : 0);
  const bool is_whole = takes_state() || piece.header.row_floats() != weights;
  if (is_whole) piece.require(floats, piece.ids.size());
  if (is_whole && old.has_counts && own.has_counts)
    moves.emplace_back(old.width - kCountFloats, Run{own.width - kCountFloats, kCountFloats});
  store.edit_rows(table, ids, table::Store::Unknown::kCreateAlways,
                  [&](size_t i, float* row, table::Mark& /*mark*/) {
                    for (const auto& [from, to] : moves)
                      std::copy_n(sources[i] + from, to.size, row + to.offset);
                  });
}

}  // namespace flotilla::roles
