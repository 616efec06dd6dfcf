#include "table/spill.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/host.h"
#include "base/queue.h"
#include "base/text.h"
#include "table/hash_filter.h"
#include "table/row_index.h"
#include "table/spill_database.h"
#include "table/spill_folder.h"

namespace flotilla::table {
namespace {

using DiskKey = SpillDatabase::Key;

uint64_t id_in(Spill::Record record) {
  uint64_t id = 0;
  std::memcpy(&id, record.data(), sizeof id);
  return id;
}

struct DiskHash {
  size_t operator()(DiskKey key) const { return key.hash + key.table * 0x9E3779B97F4A7C15; }
};

DiskKey first_of(size_t table, size_t shard) {
  return {table + shard / kShards, uint64_t{shard % kShards} << 56};
}

// A set of keys, at about 24 bytes each.
class DiskKeys {
 public:
  DiskKeys() { arena_.avoid_huge_pages(); }

  size_t size() const { return size_; }
  bool contains(DiskKey key) const {
    return key.table < tables_.size() &&
           tables_[key.table].find(key.hash, mix(key.hash)) != nullptr;
  }
  // False if it was there.
  bool insert(DiskKey key) {
    if (contains(key)) return false;
    while (tables_.size() <= key.table) tables_.emplace_back(0, arena_);
    tables_[key.table].insert(key.hash, mix(key.hash));
    ++size_;
    return true;
  }
  void erase(DiskKey key) {
    if (!contains(key)) return;
    RowIndex& keys = tables_[key.table];
    keys.erase(std::array{static_cast<uint32_t>(keys.number_of(key.hash, mix(key.hash)))});
    --size_;
  }
  std::vector<DiskKey> all() const {
    std::vector<DiskKey> keys;
    keys.reserve(size_);
    for (size_t table = 0; table < tables_.size(); ++table) {
      for (size_t n = 0; n < tables_[table].size(); ++n)
        keys.push_back({table, RowIndex::id_of(tables_[table].row(n))});
    }
    return keys;
  }

 private:
  Arena arena_;
  std::deque<RowIndex> tables_;
  size_t size_ = 0;
};

class DiskView final : public Spill::View {
 public:
  DiskView(const SpillDatabase& database, std::vector<DiskKey> gone)
      : gone_(std::move(gone)), cursor_(database.cursor()) {}

  void seek(size_t table, const ShardSet& shards) override {
    table_ = table;
    shards_ = shards;
    go_to(0);
  }

  Spill::Record next() override {
    for (DiskKey key{}; shard_ < kShards;) {
      if (!cursor_->next(key, record_)) {
        go_to(shard_ + 1);
      } else if (!std::ranges::binary_search(gone_, key)) {
        return record_;
      }
    }
    return {};
  }

 private:
  // To the next run of wanted shards.
  void go_to(size_t shard) {
    while (shard < kShards && !shards_[shard]) ++shard;
    for (shard_ = shard; shard_ + 1 < kShards && shards_[shard_ + 1];) ++shard_;
    if (shard < kShards) cursor_->seek(first_of(table_, shard), first_of(table_, shard_ + 1));
  }

  const std::vector<DiskKey> gone_;  // In order.
  std::unique_ptr<SpillDatabase::Cursor> cursor_;
  size_t table_ = 0;
  ShardSet shards_;
  size_t shard_ = kShards;  // The last of that run.
  std::vector<float> record_;
};

// Two things spare the database most of its work. A filter answers for the ids that are new. And a
// record that is taken stays where it is for a while, since it will mostly be put again.
class DiskSpill final : public Spill {
 public:
  explicit DiskSpill(Options options)
      : options_(std::move(options)),
        most_gone_(std::clamp<size_t>(options_.memory_limit / 768, 1 << 10, 1 << 20)),
        folder_(options_.folder),
        database_(SpillDatabase::open(folder_.path(), options_.memory_limit)),
        reader_([this] {
          name_thread("spill");
          while (auto keys = wanted_.pop()) read_ahead(*keys);
        }) {}
  ~DiskSpill() override {
    wanted_.close();
    reader_.join();
  }

  const Options& options() const override { return options_; }
  const std::string& trouble() const override { return trouble_; }
  std::pair<uint64_t, uint64_t> reads() const override { return {early_reads_, late_reads_}; }

  bool peek(size_t table, uint64_t id, std::vector<float>& record) override {
    const DiskKey key{table, mix(id)};
    if (!may_have(key)) return false;
    if (const std::lock_guard lock(mutex_); gone_.contains(key)) return false;
    database_->read(key, record);
    return !record.empty();
  }

  bool take(size_t table, uint64_t id, std::vector<float>& record) override {
    const DiskKey key{table, mix(id)};
    if (!may_have(key)) return false;
    std::unique_lock lock(mutex_);
    auto early = ahead_.extract(key);
    if (gone_.contains(key)) return false;
    const bool is_early = early && early.mapped().is_read;
    if (is_early) {
      record.swap(early.mapped().record);
    } else {
      lock.unlock();
      database_->read(key, record);
      lock.lock();
    }
    if (record.empty()) return false;
    ++(is_early ? early_reads_ : late_reads_);
    return gone_.insert(key);
  }

  void expect(size_t table, uint64_t id) override {
    if (const DiskKey key{table, mix(id)}; may_have(key)) expected_.push_back(key);
  }

  // A hint is dropped if the reader is behind. What was read in vain is dropped once it is much.
  void fetch() override {
    constexpr size_t kBytesPerRecord = 256;
    const size_t most =
        std::clamp<size_t>(options_.memory_limit / 32 / kBytesPerRecord, 1, 1 << 20);
    std::unique_lock lock(mutex_);
    if (ahead_.size() > most) ahead_.clear();
    if (queued_ == kMostHints) expected_.clear();
    std::erase_if(expected_, [&](DiskKey key) { return !ahead_.try_emplace(key).second; });
    if (expected_.empty()) return;
    ++queued_;
    lock.unlock();
    wanted_.push(std::exchange(expected_, {}));
  }

  bool put(std::span<const Leaving> records) override {
    // Room for what is still in memory, and for a merge of files to get on.
    const uint64_t margin = std::clamp<uint64_t>(options_.memory_limit / 4, 4 << 20, 1 << 30);
    if (const uint64_t left = folder_.free_bytes(); left < margin && trouble_.empty())
      trouble_ = fmt::format("only {} are free", bytes_text(static_cast<double>(left)));
    std::vector<SpillDatabase::Change> changes;
    changes.reserve(records.size());
    for (const auto& [table, record] : records)
      changes.push_back({{table, mix(id_in(record))}, record});
    if (!write(changes)) return false;
    if (filter_.is_unused()) filter_.reset(filter_bytes());
    for (const auto& [key, record] : changes) filter_.add(DiskHash()(key));
    if (gone_.size() >= most_gone_) write_gone();
    return true;
  }

  void erase(size_t table, uint64_t id) override {
    gone_.insert({table, mix(id)});
    ++erased_;
    if (gone_.size() >= most_gone_ && trouble_.empty()) write_gone();
  }

  void drop(size_t table, const ShardSet& shards) override {
    const std::unique_ptr<View> all = view();
    all->seek(table, shards);
    for (Record record = all->next(); !record.empty(); record = all->next())
      erase(table, id_in(record));
  }

  void tidy(const std::function<void()>& beat) override {
    if (erased_ < filter_bytes() / 4) return;
    erased_ = 0;
    filter_.reset(filter_bytes());
    const auto cursor = database_->cursor();
    cursor->seek({0, 0}, {UINT32_MAX, 0});
    std::vector<float> record;
    size_t count = 0;
    for (DiskKey key{}; cursor->next(key, record);) {
      filter_.add(DiskHash()(key));
      if (++count % (1 << 16) == 0) beat();
    }
  }

  std::unique_ptr<View> view() override {
    write_gone();
    std::vector<DiskKey> gone = gone_.all();
    std::ranges::sort(gone);
    return std::make_unique<DiskView>(*database_, std::move(gone));
  }

 private:
  static constexpr size_t kMostHints = 64;
  struct Ahead {
    bool is_read = false;
    std::vector<float> record;
  };

  size_t filter_bytes() const { return std::min<uint64_t>(options_.memory_limit / 20, 2ULL << 30); }
  bool may_have(DiskKey key) const {
    return !filter_.is_unused() && filter_.may_have(DiskHash()(key));
  }

  // What a write has overtaken may be stale, and is not kept.
  void read_ahead(std::span<const DiskKey> keys) {
    constexpr size_t kAtOnce = 128;
    std::vector<DiskKey> some;
    std::vector<std::vector<float>> records(kAtOnce);
    std::unique_lock lock(mutex_);
    while (!keys.empty()) {
      for (some.clear(); !keys.empty() && some.size() < kAtOnce; keys = keys.subspan(1)) {
        if (ahead_.contains(keys[0])) some.push_back(keys[0]);
      }
      const uint64_t writes = writes_;
      lock.unlock();
      try {
        if (!some.empty()) database_->read(some, records);
      } catch (const Error&) {  // Whoever takes them will be told.
        some.clear();
      }
      lock.lock();
      for (size_t i = 0; i < some.size() && writes == writes_; ++i) {
        if (const auto entry = ahead_.find(some[i]); entry != ahead_.end())
          entry->second = {true, std::move(records[i])};
      }
    }
    --queued_;
  }

  void write_gone() {
    std::vector<SpillDatabase::Change> changes;
    changes.reserve(gone_.size());
    for (const DiskKey key : gone_.all()) changes.push_back({key, {}});
    if (!changes.empty()) write(changes);
  }

  bool write(std::vector<SpillDatabase::Change>& changes) {
    std::ranges::sort(changes, {}, &SpillDatabase::Change::key);
    if (trouble_.empty()) trouble_ = database_->write(changes);
    if (!trouble_.empty()) return false;
    const std::lock_guard lock(mutex_);
    ++writes_;
    for (const auto& [key, record] : changes) {
      ahead_.erase(key);
      gone_.erase(key);
    }
    return true;
  }

  const Options options_;
  const size_t most_gone_;
  const SpillFolder folder_;
  const std::unique_ptr<SpillDatabase> database_;
  std::string trouble_;
  HashFilter filter_;    // Of the keys that were put.
  uint64_t erased_ = 0;  // Since that was made.
  std::vector<DiskKey> expected_;
  std::atomic<uint64_t> early_reads_ = 0;
  std::atomic<uint64_t> late_reads_ = 0;

  std::mutex mutex_;  // Guards the rest. The reader never looks at `gone_`.
  DiskKeys gone_;     // Taken or erased, and yet to be removed from the database.
  std::unordered_map<DiskKey, Ahead, DiskHash> ahead_;
  uint64_t writes_ = 0;
  size_t queued_ = 0;
  Queue<std::vector<DiskKey>> wanted_{kMostHints};
  std::thread reader_;
};

}  // namespace

std::unique_ptr<Spill> Spill::open(Options options) {
  return std::make_unique<DiskSpill>(std::move(options));
}

}  // namespace flotilla::table
