#include "table/sweep.h"

#include <algorithm>
#include <utility>

namespace flotilla::table {

Sweep::Sweep(Store& store, const ShardSet& shards, Kind kind, PieceSink sink)
    : store_(store), shards_(shards), kind_(kind), sink_(std::move(sink)), codec_(store) {
  for (size_t thread = 0; thread < store.threads(); ++thread) {
    for (size_t table = 0; table < store.layout().tables.size(); ++table) {
      ranges_.push_back({thread, table});
    }
  }
  rewind(kind == Kind::kSnapshot);
}

void Sweep::rewind(bool is_last) {
  for (Range& range : ranges_) {
    range.is_due.resize(store_.index(range.thread, range.table).size(), true);
  }
  next_block_ = is_last ? 0 : SIZE_MAX;
  next_range_ = next_row_ = 0;
}

bool Sweep::give_block() {
  const std::vector<Block>& blocks = store_.dense().blocks();
  while (next_block_ < blocks.size() && !shards_[blocks[next_block_].shard]) ++next_block_;
  if (next_block_ >= blocks.size()) return false;
  sink_(codec_.pack_block(next_block_++));
  return true;
}

void Sweep::take(Range& range, size_t number) {
  range.is_due[number] = false;
  const float* row = store_.index(range.thread, range.table).row(number);
  if (shards_[shard_of(RowIndex::id_of(row))]) rows_.push_back(row);
}

void Sweep::give_rows(size_t table) {
  if (!rows_.empty()) sink_(codec_.pack_rows(table, rows_));
  rows_.clear();
}

bool Sweep::advance() {
  constexpr size_t kMostBits = 1 << 18;  // So that a call is short however few rows are due.
  if (give_block()) return true;
  if (next_range_ == ranges_.size()) return false;
  Range& range = ranges_[next_range_];
  const size_t end = std::min(range.is_due.size(), next_row_ + kMostBits);
  for (size_t room = piece_rows(codec_.row_floats(range.table)); room > 0 && next_row_ < end;
       ++next_row_) {
    if (!range.is_due[next_row_]) continue;
    take(range, next_row_);
    --room;
  }
  give_rows(range.table);
  if (next_row_ == range.is_due.size()) {
    ++next_range_;
    next_row_ = 0;
  }
  return true;
}

void Sweep::before_commit() {
  const bool is_snapshot = kind_ == Kind::kSnapshot;
  while (is_snapshot && give_block()) {
  }
  for (Range& range : std::span(ranges_).subspan(is_snapshot ? next_range_ : 0)) {
    const RowIndex& index = store_.index(range.thread, range.table);
    const size_t most = piece_rows(codec_.row_floats(range.table));
    for (const auto& [row, gradient] : store_.staged(range.thread, range.table)) {
      const uint64_t id = RowIndex::id_of(row);
      const size_t number = shards_[shard_of(id)] ? index.number_of(id, mix(id)) : SIZE_MAX;
      if (number >= range.is_due.size()) continue;
      if (!is_snapshot) {
        range.is_due[number] = true;
      } else if (range.is_due[number]) {
        take(range, number);
        if (rows_.size() == most) give_rows(range.table);
      }
    }
    give_rows(range.table);
  }
}

}  // namespace flotilla::table
