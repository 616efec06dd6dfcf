// How a store's rows move between memory and the spill, and are read from both.
#include <algorithm>

#include "table/store.h"

namespace flotilla::table {
namespace {

Spill::Record record_of(const RowFormat& format, const float* row) {
  return {row - RowIndex::kIdFloats, RowIndex::kIdFloats + format.stored()};
}

}  // namespace

// A table with candidates has counts, so its rows are longer than those.
size_t Store::index_of(size_t table, Spill::Record record) const {
  return record.size_bytes() == formats_[table].bytes() ? table : candidates_of_[table];
}

bool Store::peek(size_t table, uint64_t id, std::vector<float>& record) const {
  for (const size_t index : {table, std::max(table, candidates_of_[table])}) {
    if (const float* row =
            members_[member_of_shard_[shard_of(id)]].tables[index].find(id, mix(id))) {
      const Spill::Record found = record_of(formats_[index], row);
      record.assign(found.begin(), found.end());
      return true;
    }
  }
  return options_.spill && options_.spill->peek(table, id, record);
}

// Visits the stored rows and the candidates of a table.
void Store::scan(size_t table, const ShardSet& shards,
                 const std::function<void(size_t, const float*)>& visit) const {
  constexpr size_t kRowsPerBeat = 1 << 16;
  if (shards.none()) return;
  for (size_t index = 0; index < formats_.size(); ++index) {
    for (size_t thread = 0; tables_of_[index] == table && thread < members_.size(); ++thread) {
      const RowIndex& rows = members_[thread].tables[index];
      for (size_t n = 0; n < rows.size(); ++n) {
        if (n + kRowsAhead < rows.size())
          RowIndex::prefetch_row(rows.row(n + kRowsAhead), formats_[index].stored());
        if (shards[shard_of(RowIndex::id_of(rows.row(n)))]) visit(index, rows.row(n));
        if (n % kRowsPerBeat == 0) options_.beat();
      }
    }
  }
  if (!options_.spill) return;
  const std::unique_ptr<Spill::View> view = options_.spill->view();
  view->seek(table, shards);
  size_t count = 0;
  for (Spill::Record record = view->next(); !record.empty(); record = view->next()) {
    visit(index_of(table, record), &record[RowIndex::kIdFloats]);
    if (++count % kRowsPerBeat == 0) options_.beat();
  }
}

void Store::for_each_row(size_t table, const std::function<void(uint64_t, const float*)>& visit,
                         const ShardSet& shards, std::optional<uint64_t> period) const {
  const RowFormat& format = formats_[table];
  std::vector<float> wide(format.is_narrow() ? format.whole : 0);
  scan(table, shards, [&](size_t index, const float* row) {
    if (index != table || (period && format.mark(row).age_in(*period) != 0)) return;
    if (format.is_narrow()) format.widen(row, format.whole, wide.data());
    visit(RowIndex::id_of(row), format.is_narrow() ? wide.data() : row);
  });
}

// Brings an id's row or its candidate in, and returns the row. What comes back has proved warmer
// than what is new.
float* Store::load(Member& own, size_t table, uint64_t id) {
  if (!options_.spill->take(table, id, own.record)) return nullptr;
  const size_t index = index_of(table, own.record);
  float* row = own.tables[index].insert(id, mix(id));
  std::copy(own.record.begin() + RowIndex::kIdFloats, own.record.end(), row);
  add_heat(index, row);
  add_heat(index, row);
  return index == table ? row : nullptr;
}

void Store::add_heat(size_t index, float* row) const {
  Mark mark = formats_[index].mark(row);
  if (mark.heat == Mark::kMostHeat) return;
  ++mark.heat;
  formats_[index].set_mark(row, mark);
}

void Store::expect(const Keys& keys) {
  if (!options_.spill) return;
  const uint64_t* next = keys.ids.data();
  for (size_t i = 0; i < keys.counts.size(); ++i) {
    const size_t table = i % layout_.tables.size();
    const std::span ids(std::exchange(next, next + keys.counts[i]), keys.counts[i]);
    for (const uint64_t id : ids) member_of(id).tables[table].prefetch_bucket(mix(id));
    for (const uint64_t id : ids) {
      const Member& own = member_of(id);
      const size_t other = candidates_of_[table];
      if (own.tables[table].guess(mix(id)) == nullptr &&
          (other == 0 || own.tables[other].guess(mix(id)) == nullptr))
        options_.spill->expect(table, id);
    }
  }
  options_.spill->fetch();
}

void Store::erase(size_t thread, size_t index, std::span<const uint32_t> numbers) {
  if (numbers.empty()) return;
  for (Watcher* watcher : watchers_) watcher->before_erasing(thread, index, numbers);
  members_[thread].tables[index].erase(numbers);
  moves_ += index < layout_.tables.size() ? 1 : 0;
}

// Those of them that are in memory.
void Store::erase_ids(size_t index, std::span<const uint64_t> ids) {
  for (Member& member : members_) member.leaving.clear();
  for (const uint64_t id : ids) {
    Member& own = member_of(id);
    const size_t number = own.tables[index].number_of(id, mix(id));
    if (number < own.tables[index].size()) own.leaving.push_back(static_cast<uint32_t>(number));
  }
  for (size_t thread = 0; thread < members_.size(); ++thread) {
    std::vector<uint32_t>& numbers = members_[thread].leaving;
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    erase(thread, index, numbers);
  }
}

uint64_t Store::resident_bytes() const {
  uint64_t bytes = 0;
  for (const Member& member : members_) {
    for (size_t index = 0; index < formats_.size(); ++index)
      bytes += member.tables[index].size() * formats_[index].bytes();
  }
  return bytes;
}

// Rows leave many at a time, since each lot is a file.
void Store::relieve() {
  if (!options_.spill || staged_dense_ != nullptr) return;
  const uint64_t limit = options_.spill->options().memory_limit;
  const uint64_t quantum = std::clamp<uint64_t>(limit / 256, 1, 4 << 20);
  const uint64_t lot = std::clamp<uint64_t>(limit / 24, 1, 32 << 20);
  weighed_bytes_ = std::min(weighed_bytes_, resident_bytes());
  if (resident_bytes() < weighed_bytes_ + quantum) return;
  for (int64_t room = options_.spill->options().room(); room < 0;) {
    const uint64_t freed = evict(lot);
    if (freed == 0) break;
    room += static_cast<int64_t>(freed);
  }
  weighed_bytes_ = resident_bytes();
}

// Returns the bytes that it has freed, which are none only if no row can go.
uint64_t Store::evict(uint64_t bytes) {
  // For each thread and index, the numbers of the rows that go.
  std::vector<std::vector<uint32_t>> chosen(members_.size() * formats_.size());
  std::vector<Spill::Leaving> records;
  uint64_t freed = 0;
  for (size_t thread = 0; thread < members_.size(); ++thread) {
    const std::span own(&chosen[thread * formats_.size()], formats_.size());
    freed += choose_cold(members_[thread], bytes / members_.size() + 1, own);
    for (size_t index = 0; index < formats_.size(); ++index) {
      std::ranges::sort(own[index]);
      for (const uint32_t number : own[index]) {
        const float* row = members_[thread].tables[index].row(number);
        records.push_back({tables_of_[index], record_of(formats_[index], row)});
      }
    }
  }
  if (records.empty() || !options_.spill->put(records)) return 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    erase(i / formats_.size(), i % formats_.size(), chosen[i]);
    members_[i / formats_.size()].tables[i % formats_.size()].trim();
  }
  options_.beat();
  return freed;
}

// A hand goes round a thread's rows. It takes some heat from each, and chooses those that have
// none. It stops short of the first that it has chosen.
uint64_t Store::choose_cold(Member& own, uint64_t bytes, std::span<std::vector<uint32_t>> chosen) {
  size_t rows = 0;
  for (const RowIndex& each : own.tables) rows += each.size();
  uint64_t freed = 0;
  for (size_t left = rows * (Mark::kMostHeat + 1); left > 0 && freed < bytes; --left, ++own.hand) {
    for (; own.hand >= own.tables[own.hand_index].size(); own.hand = 0)
      own.hand_index = (own.hand_index + 1) % formats_.size();
    const RowFormat& format = formats_[own.hand_index];
    float* row = own.tables[own.hand_index].row(own.hand);
    if (Mark mark = format.mark(row); mark.heat > 0) {
      --mark.heat;
      format.set_mark(row, mark);
      continue;
    }
    if (freed == 0) left = std::min(left, rows);
    chosen[own.hand_index].push_back(static_cast<uint32_t>(own.hand));
    freed += format.bytes();
  }
  return freed;
}

}  // namespace flotilla::table
