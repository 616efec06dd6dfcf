#include "table/sweep.h"

#include <algorithm>
#include <utility>

namespace flotilla::table {
namespace {

constexpr size_t kMostLooks = 1 << 16;  // So that a call is short however few rows are due.

}  // namespace

Sweep::Sweep(Store& store, const ShardSet& shards, Kind kind, PieceSink sink,
             std::optional<Changes> changes)
    : store_(store),
      shards_(shards),
      kind_(kind),
      sink_(std::move(sink)),
      changes_(std::move(changes)),
      codec_(store),
      owes_zeroed_(!store.zeroed().empty()),
      owed_(kind == Kind::kCopy ? store.layout().tables.size() : 0) {
  for (size_t thread = 0; thread < store.threads(); ++thread) {
    for (size_t index = 0; index < store.indexes(); ++index) ranges_.push_back({thread, index});
  }
  for (size_t table = 0; changes_ && table < changes_->removed.size(); ++table)
    std::erase_if(changes_->removed[table], [&](uint64_t id) { return !shards_[shard_of(id)]; });
  restart();
  rewind(kind == Kind::kSnapshot);
  store.watch(*this);
}

void Sweep::restart() {
  for (Range& range : ranges_)
    range.is_due.assign(store_.index(range.thread, range.index).size(), true);
  next_range_ = next_row_ = spilled_table_ = 0;
  parcels_ = {};
  if (store_.spill() == nullptr || store_.indexes() == 0) return;
  spilled_ = store_.spill()->view();
  spilled_->seek(0, shards_);
}

void Sweep::rewind(bool is_last) {
  for (Range& range : ranges_)
    range.is_due.resize(store_.index(range.thread, range.index).size(), true);
  next_block_ = is_last ? 0 : SIZE_MAX;
  next_range_ = next_row_ = 0;
}

bool Sweep::advance() {
  return give_head() || give_block() || give_spilled() || give_resident() || give_owed();
}

bool Sweep::is_wanted(size_t index, const float* row) const {
  return shards_[shard_of(RowIndex::id_of(row))] &&
         (!changes_ || store_.format(index).mark(row).save == changes_->save);
}

// What has to come before any row.
bool Sweep::give_head() {
  if (std::exchange(owes_zeroed_, false)) {
    sink_(codec_.pack_ids(PieceHeader::Kind::kZeroed, 0, store_.zeroed()));
    return true;
  }
  for (size_t table = 0; changes_ && table < changes_->removed.size(); ++table) {
    std::vector<uint64_t>& ids = changes_->removed[table];
    if (ids.empty()) continue;
    const size_t count = std::min(ids.size(), piece_rows(0));
    sink_(codec_.pack_ids(PieceHeader::Kind::kRemoved, table, std::span(ids).last(count)));
    ids.resize(ids.size() - count);
    return true;
  }
  return false;
}

bool Sweep::give_block() {
  const std::vector<Block>& blocks = store_.dense().blocks();
  while (next_block_ < blocks.size() && !shards_[blocks[next_block_].shard]) ++next_block_;
  if (next_block_ >= blocks.size()) return false;
  sink_(codec_.pack_block(next_block_++));
  return true;
}

// Returns whether the parcel is full.
bool Sweep::add(Parcel& parcel, size_t index, Spill::Record record) const {
  parcel.index = index;
  parcel.records.insert(parcel.records.end(), record.begin(), record.end());
  return ++parcel.count == codec_.most_rows(index);
}

void Sweep::give(Parcel& parcel) {
  for (size_t i = 0; i < parcel.count; ++i)
    rows_.push_back(
        &parcel.records[parcel.records.size() / parcel.count * i + RowIndex::kIdFloats]);
  give_rows(parcel.index);
  parcel.count = 0;
  parcel.records.clear();
}

bool Sweep::give_spilled() {
  if (!spilled_) return false;
  for (size_t looks = 0; looks < kMostLooks; ++looks) {
    const Spill::Record record = spilled_->next();
    if (!record.empty()) {
      const size_t index = store_.index_of(spilled_table_, record);
      Parcel& parcel = parcels_[index == spilled_table_ ? 0 : 1];
      if (!is_wanted(index, &record[RowIndex::kIdFloats]) || !add(parcel, index, record)) continue;
      give(parcel);
    } else if (parcels_[0].count + parcels_[1].count > 0) {
      give(parcels_[parcels_[0].count > 0 ? 0 : 1]);
    } else if (++spilled_table_ < store_.layout().tables.size()) {
      spilled_->seek(spilled_table_, shards_);
    } else {
      spilled_.reset();
    }
    break;
  }
  return true;
}

void Sweep::take(Range& range, size_t number) {
  range.is_due[number] = false;
  const float* row = store_.index(range.thread, range.index).row(number);
  if (is_wanted(range.index, row)) rows_.push_back(row);
}

void Sweep::give_rows(size_t index) {
  if (!rows_.empty()) sink_(codec_.pack_rows(index, rows_));
  rows_.clear();
}

bool Sweep::give_resident() {
  if (next_range_ == ranges_.size()) return false;
  Range& range = ranges_[next_range_];
  const size_t end = std::min(range.is_due.size(), next_row_ + kMostLooks);
  for (const size_t most = codec_.most_rows(range.index); rows_.size() < most && next_row_ < end;
       ++next_row_) {
    if (range.is_due[next_row_]) take(range, next_row_);
  }
  give_rows(range.index);
  if (next_row_ >= range.is_due.size()) {
    ++next_range_;
    next_row_ = 0;
  }
  return true;
}

// A piece is of one kind, which the first id decides. Those of other kinds wait for another.
bool Sweep::give_owed() {
  const auto owing = std::ranges::find_if(owed_, [](const auto& ids) { return !ids.empty(); });
  if (owing == owed_.end()) return false;
  const auto table = static_cast<size_t>(owing - owed_.begin());
  std::vector<float> record;
  std::vector<uint64_t> gone;
  std::optional<size_t> chosen;
  for (size_t left = std::min(owing->size(), codec_.most_rows(table)); left > 0; --left) {
    const uint64_t id = owing->front();
    owing->pop_front();
    const size_t index = store_.peek(table, id, record) ? store_.index_of(table, record) : SIZE_MAX;
    chosen = chosen.value_or(index);
    if (index != chosen) {
      owing->push_back(id);
    } else if (index == SIZE_MAX) {
      gone.push_back(id);
    } else {
      add(parcels_[0], index, record);
    }
  }
  gone.empty() ? give(parcels_[0])
               : sink_(codec_.pack_ids(PieceHeader::Kind::kRemoved, table, gone));
  return true;
}

void Sweep::removed(size_t table, uint64_t id) {
  if (kind_ == Kind::kCopy && shards_[shard_of(id)]) owed_[table].push_back(id);
}

// Neither the rows that go nor those that take their places are due afterwards.
void Sweep::before_erasing(size_t thread, size_t index, std::span<const uint32_t> numbers) {
  Range& range = ranges_[thread * store_.indexes() + index];
  const RowIndex& rows = store_.index(thread, index);
  const size_t kept = rows.size() - numbers.size();
  if (kind_ == Kind::kCopy) range.is_due.resize(rows.size(), true);
  while (kind_ == Kind::kSnapshot && give_head()) continue;
  const auto settle = [&](size_t number) {
    if (number >= range.is_due.size() || !range.is_due[number]) return;
    take(range, number);
    if (kind_ == Kind::kSnapshot && rows_.size() == codec_.most_rows(index)) give_rows(index);
  };
  std::ranges::for_each(numbers, settle);
  for (size_t number = kept; number < rows.size(); ++number) settle(number);
  range.is_due.resize(std::min(range.is_due.size(), kept));
  if (kind_ == Kind::kSnapshot) return give_rows(index);
  for (const float* row : rows_) owed_[store_.table_of(index)].push_back(RowIndex::id_of(row));
  rows_.clear();
}

void Sweep::before_commit() {
  const bool is_snapshot = kind_ == Kind::kSnapshot;
  while (is_snapshot && (give_head() || give_block())) continue;
  for (Range& range : std::span(ranges_).subspan(is_snapshot ? next_range_ : 0)) {
    const RowIndex& rows = store_.index(range.thread, range.index);
    const size_t most = codec_.most_rows(range.index);
    store_.for_staged(range.thread, range.index, [&](uint64_t id) {
      const size_t number = shards_[shard_of(id)] ? rows.number_of(id, mix(id)) : SIZE_MAX;
      if (number >= range.is_due.size()) return;
      if (!is_snapshot) {
        range.is_due[number] = true;
      } else if (range.is_due[number]) {
        take(range, number);
        if (rows_.size() == most) give_rows(range.index);
      }
    });
    give_rows(range.index);
  }
}

}  // namespace flotilla::table
