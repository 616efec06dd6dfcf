#include "table/spill.h"

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/host.h"
#include "base/queue.h"
#include "base/text.h"
#include "table/spill_folder.h"

namespace flotilla::table {
namespace {

// The table and then the id's hash, both with their high bytes first. A shard is thus one range.
struct DiskKey {
  struct Hash {
    size_t operator()(const DiskKey& key) const { return key.hash + key.table; }
  };
  using Bytes = std::array<char, sizeof(uint32_t) + sizeof(uint64_t)>;

  static DiskKey of(size_t table, uint64_t id) { return {table, mix(id)}; }
  static DiskKey of(size_t table, Spill::Record record) {
    uint64_t id = 0;
    std::memcpy(&id, record.data(), sizeof id);
    return of(table, id);
  }
  static DiskKey first_of(size_t table, size_t shard) {
    return {table + shard / kShards, uint64_t{shard % kShards} << 56};
  }
  Bytes bytes() const {
    Bytes all{};
    for (size_t i = 0; i < 4; ++i) all[i] = static_cast<char>(table >> (24 - 8 * i));
    for (size_t i = 0; i < 8; ++i) all[4 + i] = static_cast<char>(hash >> (56 - 8 * i));
    return all;
  }
  auto operator<=>(const DiskKey&) const = default;

  uint64_t table;
  uint64_t hash;
};
using DiskKeys = std::unordered_set<DiskKey, DiskKey::Hash>;

rocksdb::Slice slice_of(const DiskKey::Bytes& key) {
  return {key.data(), key.size()};
}

void copy_record(rocksdb::Slice bytes, std::vector<float>& record) {
  record.resize(bytes.size() / sizeof(float));
  if (!record.empty()) std::memcpy(record.data(), bytes.data(), record.size() * sizeof(float));
}

void check_reading(const rocksdb::Status& status) {
  if (!status.ok() && !status.IsNotFound())
    throw Error("cannot read the rows in cluster.spill_dir: {}", status.ToString());
}

// Rows are written in bulk and read one by one. They do not compress, and the store is their
// cache. What stays in memory is about three bytes for each, in filters and indexes.
rocksdb::Options database_options(uint64_t memory_limit) {
  rocksdb::BlockBasedTableOptions files;
  files.no_block_cache = true;
  files.block_size = 2048;
  files.block_restart_interval = 4;
  files.index_block_restart_interval = 8;
  files.checksum = rocksdb::kXXH3;
  files.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(files));
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = std::clamp<uint64_t>(memory_limit / 24, 1 << 20, 256 << 20);
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.allow_concurrent_memtable_write = false;
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.level0_file_num_compaction_trigger = 8;
  options.compaction_options_universal.size_ratio = 20;
  options.compaction_options_universal.min_merge_width = 4;
  options.target_file_size_base = std::clamp<uint64_t>(memory_limit / 4, 16 << 20, 1 << 30);
  options.compaction_readahead_size = 128 << 10;
  options.allow_fallocate = false;
  options.avoid_flush_during_shutdown = true;
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  options.info_log_level = rocksdb::FATAL_LEVEL;
  options.max_manifest_file_size = 16 << 20;
  return options;
}

class DiskView final : public Spill::View {
 public:
  DiskView(rocksdb::DB& database, DiskKeys gone) : gone_(std::move(gone)) {
    cursor_.reset(database.NewIterator({}));
  }

  void seek(size_t table, const ShardSet& shards) override {
    table_ = table;
    shards_ = shards;
    go_to(0);
  }

  Spill::Record next() override {
    while (shard_ < kShards) {
      check_reading(cursor_->status());
      if (!cursor_->Valid() || cursor_->key().compare(slice_of(end_)) >= 0) {
        go_to(shard_ + 1);
        continue;
      }
      copy_record(cursor_->value(), record_);
      cursor_->Next();
      if (gone_.empty() || !gone_.contains(DiskKey::of(table_, record_))) return record_;
    }
    return {};
  }

 private:
  // To the next run of wanted shards.
  void go_to(size_t shard) {
    while (shard < kShards && !shards_[shard]) ++shard;
    if (shard < kShards) cursor_->Seek(slice_of(DiskKey::first_of(table_, shard).bytes()));
    for (shard_ = shard; shard_ + 1 < kShards && shards_[shard_ + 1];) ++shard_;
    end_ = DiskKey::first_of(table_, shard_ + 1).bytes();
  }

  const DiskKeys gone_;
  std::unique_ptr<rocksdb::Iterator> cursor_;
  size_t table_ = 0;
  ShardSet shards_;
  size_t shard_ = kShards;  // The last of that run.
  DiskKey::Bytes end_{};
  std::vector<float> record_;
};

class DiskSpill final : public Spill {
 public:
  explicit DiskSpill(Options options) : options_(std::move(options)), folder_(options_.folder) {
    rocksdb::DB* opened = nullptr;
    const rocksdb::Status status =
        rocksdb::DB::Open(database_options(options_.memory_limit), folder_.path(), &opened);
    if (!status.ok())
      throw InputError("cluster.spill_dir: {}; name a folder on a local disk", status.ToString());
    database_.reset(opened);
    reader_ = std::thread([this] {
      name_thread("spill");
      while (auto keys = wanted_.pop()) read_ahead(*keys);
    });
  }
  ~DiskSpill() override {
    wanted_.close();
    reader_.join();
  }

  const Options& options() const override { return options_; }
  const std::string& trouble() const override { return trouble_; }
  std::pair<uint64_t, uint64_t> reads() const override { return {early_reads_, late_reads_}; }

  bool peek(size_t table, uint64_t id, std::vector<float>& record) override {
    const DiskKey key = DiskKey::of(table, id);
    if (const std::lock_guard lock(mutex_); gone_.contains(key)) return false;
    return read(key, record);
  }

  bool take(size_t table, uint64_t id, std::vector<float>& record) override {
    const DiskKey key = DiskKey::of(table, id);
    std::unique_lock lock(mutex_);
    if (is_empty_ || gone_.contains(key)) return false;
    awaited_.erase(key);
    auto early = ahead_.extract(key);
    lock.unlock();
    if (early) record.swap(early.mapped());
    if (early ? record.empty() : !read(key, record)) return false;
    ++(early ? early_reads_ : late_reads_);
    lock.lock();
    gone_.insert(key);
    return true;
  }

  void expect(size_t table, uint64_t id) override {
    if (!is_empty_) expected_.push_back(DiskKey::of(table, id));
  }

  // A hint is dropped if the reader is behind. What was read in vain is dropped once it is much.
  void fetch() override {
    constexpr size_t kBytesPerRecord = 256;
    const size_t most =
        std::clamp<size_t>(options_.memory_limit / 32 / kBytesPerRecord, 1, 1 << 20);
    std::unique_lock lock(mutex_);
    if (ahead_.size() > most) ahead_.clear();
    if (awaited_.size() > most || queued_ == kMostHints) expected_.clear();
    std::erase_if(expected_, [&](const DiskKey& key) {
      return ahead_.contains(key) || !awaited_.insert(key).second;
    });
    if (expected_.empty()) return;
    ++queued_;
    lock.unlock();
    wanted_.push(std::exchange(expected_, {}));
  }

  bool put(size_t table, std::span<const Record> records) override {
    // Room for what is still in memory, and for a merge of files to get on.
    const uint64_t margin = std::clamp<uint64_t>(options_.memory_limit / 4, 4 << 20, 1 << 30);
    if (const uint64_t left = folder_.free_bytes(); left < margin && trouble_.empty())
      trouble_ = fmt::format("only {} are free", bytes_text(static_cast<double>(left)));
    changes_.clear();
    for (const Record record : records) changes_.emplace_back(DiskKey::of(table, record), record);
    return write();
  }

  void erase(size_t table, uint64_t id) override {
    gone_.insert(DiskKey::of(table, id));
    if (gone_.size() >= kMostGone && trouble_.empty()) write_gone();
  }

  void drop(size_t table, const ShardSet& shards) override {
    const std::unique_ptr<View> all = view();
    all->seek(table, shards);
    for (Record record = all->next(); !record.empty(); record = all->next()) {
      gone_.insert(DiskKey::of(table, record));
      if (gone_.size() >= kMostGone && trouble_.empty()) write_gone();
    }
  }

  std::unique_ptr<View> view() override {
    write_gone();
    return std::make_unique<DiskView>(*database_, gone_);
  }

 private:
  static constexpr size_t kMostHints = 64;
  static constexpr size_t kMostGone = 1 << 14;

  bool read(const DiskKey& key, std::vector<float>& record) const {
    rocksdb::PinnableSlice value;
    check_reading(
        database_->Get({}, database_->DefaultColumnFamily(), slice_of(key.bytes()), &value));
    copy_record(value, record);
    return !record.empty();
  }

  // What a write has overtaken may be stale, and is not kept.
  void read_ahead(const std::vector<DiskKey>& keys) {
    std::vector<float> record;
    std::unique_lock lock(mutex_);
    for (const DiskKey& key : keys) {
      if (!awaited_.contains(key)) continue;
      const uint64_t writes = writes_;
      lock.unlock();
      bool is_read = true;
      try {
        read(key, record);
      } catch (const Error&) {  // Whoever takes it will be told.
        is_read = false;
      }
      lock.lock();
      if (awaited_.erase(key) > 0 && is_read && writes == writes_) ahead_[key] = std::move(record);
      record.clear();
    }
    --queued_;
  }

  void write_gone() {
    changes_.clear();
    if (!gone_.empty()) write();
  }

  // Writes `changes_`, and the removal of all that is gone. Keys in order go in far more quickly.
  bool write() {
    if (!trouble_.empty()) return false;
    for (const DiskKey& key : gone_) changes_.emplace_back(key, Record());
    std::ranges::sort(changes_, {},
                      [](const auto& each) { return std::pair(each.first, each.second.size()); });
    batch_.Clear();
    for (const auto& [key, record] : changes_) {
      const rocksdb::Slice value(reinterpret_cast<const char*>(record.data()), record.size_bytes());
      record.empty() ? batch_.Delete(slice_of(key.bytes()))
                     : batch_.Put(slice_of(key.bytes()), value);
    }
    rocksdb::WriteOptions how;
    how.disableWAL = true;
    if (const rocksdb::Status status = database_->Write(how, &batch_); !status.ok()) {
      trouble_ = status.ToString();
      return false;
    }
    const std::lock_guard lock(mutex_);
    ++writes_;
    for (const auto& [key, record] : changes_) ahead_.erase(key);
    gone_.clear();
    is_empty_ = false;
    return true;
  }

  const Options options_;
  const SpillFolder folder_;
  std::unique_ptr<rocksdb::DB> database_;
  std::string trouble_;
  bool is_empty_ = true;
  std::vector<DiskKey> expected_;
  std::vector<std::pair<DiskKey, Record>> changes_;
  rocksdb::WriteBatch batch_;
  std::atomic<uint64_t> early_reads_ = 0;
  std::atomic<uint64_t> late_reads_ = 0;

  std::mutex mutex_;  // Guards the rest. The reader never looks at `gone_`.
  DiskKeys gone_;     // Taken or erased, and yet to be removed from the database.
  DiskKeys awaited_;
  std::unordered_map<DiskKey, std::vector<float>, DiskKey::Hash> ahead_;  // Empty for no record.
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
