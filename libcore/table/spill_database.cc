#include "table/spill_database.h"

#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/error.h"

namespace flotilla::table {
namespace {

namespace rocks = rocksdb;

// The table and then the hash, both with their high bytes first.
class KeyBytes {
 public:
  KeyBytes() = default;
  explicit KeyBytes(SpillDatabase::Key key) {
    for (size_t i = 0; i < 4; ++i) bytes_[i] = static_cast<char>(key.table >> (24 - 8 * i));
    for (size_t i = 0; i < 8; ++i) bytes_[4 + i] = static_cast<char>(key.hash >> (56 - 8 * i));
  }
  static SpillDatabase::Key key_of(rocks::Slice bytes) {
    SpillDatabase::Key key{};
    for (size_t i = 0; i < bytes.size(); ++i) {
      uint64_t& part = i < 4 ? key.table : key.hash;
      part = part << 8 | static_cast<uint8_t>(bytes[i]);
    }
    return key;
  }
  rocks::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, sizeof(uint32_t) + sizeof(uint64_t)> bytes_{};
};

void copy_value(rocks::Slice bytes, std::vector<float>& value) {
  value.resize(bytes.size() / sizeof(float));
  if (!value.empty()) std::memcpy(value.data(), bytes.data(), value.size() * sizeof(float));
}

void check_reading(const rocks::Status& status) {
  if (!status.ok() && !status.IsNotFound())
    throw Error("cannot read the rows in cluster.spill_dir: {}", status.ToString());
}

// Nothing waits for the disk, and a file that is soon merged need never reach it.
class UnsyncedFiles final : public rocks::FileSystemWrapper {
 public:
  using Opened = std::unique_ptr<rocks::FSWritableFile>;
  using Debug = rocks::IODebugContext;

  UnsyncedFiles() : FileSystemWrapper(Default()) {}
  const char* Name() const override { return "unsynced"; }

  rocks::IOStatus NewWritableFile(const std::string& name, const rocks::FileOptions& options,
                                  Opened* file, Debug* debug) override {
    return wrap(target()->NewWritableFile(name, options, file, debug), *file);
  }
  rocks::IOStatus ReopenWritableFile(const std::string& name, const rocks::FileOptions& options,
                                     Opened* file, Debug* debug) override {
    return wrap(target()->ReopenWritableFile(name, options, file, debug), *file);
  }
  rocks::IOStatus NewDirectory(const std::string& /*name*/, const rocks::IOOptions& /*options*/,
                               std::unique_ptr<rocks::FSDirectory>* folder,
                               Debug* /*debug*/) override {
    *folder = std::make_unique<Folder>();
    return {};
  }

 private:
  struct Written final : rocks::FSWritableFileOwnerWrapper {
    using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;
    rocks::IOStatus Sync(const rocks::IOOptions& /*how*/, Debug* /*debug*/) override { return {}; }
    rocks::IOStatus Fsync(const rocks::IOOptions& /*how*/, Debug* /*debug*/) override { return {}; }
  };
  struct Folder final : rocks::FSDirectory {
    rocks::IOStatus Fsync(const rocks::IOOptions& /*how*/, Debug* /*debug*/) override { return {}; }
    rocks::IOStatus Close(const rocks::IOOptions& /*how*/, Debug* /*debug*/) override { return {}; }
  };

  static rocks::IOStatus wrap(rocks::IOStatus status, Opened& file) {
    if (status.ok()) file = std::make_unique<Written>(std::move(file));
    return status;
  }
};

// Rows do not compress, and the store is their cache. What stays in memory is about two bytes for
// each, in filters and indexes. Runs are merged late and many at a time, since a filter costs a
// read less than a merge costs a record.
rocks::Options database_options(uint64_t memory_limit, rocks::Env* files) {
  rocks::BlockBasedTableOptions format;
  format.no_block_cache = true;
  format.block_size = 3072;
  format.block_restart_interval = 4;
  format.index_block_restart_interval = 4;
  format.checksum = rocks::kXXH3;
  format.filter_policy.reset(rocks::NewBloomFilterPolicy(9));
  rocks::Options options;
  options.env = files;
  options.table_factory.reset(rocks::NewBlockBasedTableFactory(format));
  options.create_if_missing = true;
  options.compression = rocks::kNoCompression;
  options.compaction_style = rocks::kCompactionStyleUniversal;
  options.level0_file_num_compaction_trigger = 16;
  options.compaction_options_universal.size_ratio = 10;
  options.compaction_options_universal.min_merge_width = 6;
  options.max_background_jobs = 3;
  options.target_file_size_base = std::clamp<uint64_t>(memory_limit / 4, 16 << 20, 1 << 30);
  options.compaction_readahead_size = 64 << 10;
  options.writable_file_max_buffer_size = 256 << 10;
  options.allow_fallocate = false;
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  options.info_log_level = rocks::FATAL_LEVEL;
  options.max_manifest_file_size = 16 << 20;
  return options;
}

class RocksCursor final : public SpillDatabase::Cursor {
 public:
  explicit RocksCursor(rocks::DB& database) : place_(database.NewIterator({})) {}

  void seek(SpillDatabase::Key first, SpillDatabase::Key end) override {
    place_->Seek(KeyBytes(first).slice());
    end_ = end;
  }
  bool next(SpillDatabase::Key& key, std::vector<float>& value) override {
    check_reading(place_->status());
    if (!place_->Valid()) return false;
    key = KeyBytes::key_of(place_->key());
    if (key >= end_) return false;
    copy_value(place_->value(), value);
    place_->Next();
    return true;
  }

 private:
  std::unique_ptr<rocks::Iterator> place_;
  SpillDatabase::Key end_{};
};

// Changes go in as whole files, which spares them a memtable.
class RocksDatabase final : public SpillDatabase {
 public:
  RocksDatabase(const Path& folder, uint64_t memory_limit)
      : files_(rocks::NewCompositeEnv(std::make_shared<UnsyncedFiles>())),
        options_(database_options(memory_limit, files_.get())),
        incoming_(folder / "incoming") {
    rocks::DB* opened = nullptr;
    if (const rocks::Status status = rocks::DB::Open(options_, folder, &opened); !status.ok())
      throw InputError("cluster.spill_dir: {}; name a folder on a local disk", status.ToString());
    database_.reset(opened);
  }

  void read(Key key, std::vector<float>& value) const override {
    rocks::SetPerfLevel(rocks::kDisable);
    rocks::PinnableSlice found;
    check_reading(
        database_->Get({}, database_->DefaultColumnFamily(), KeyBytes(key).slice(), &found));
    copy_value(found, value);
  }

  void read(std::span<const Key> keys, std::span<std::vector<float>> values) const override {
    rocks::SetPerfLevel(rocks::kDisable);
    const std::vector<KeyBytes> bytes(keys.begin(), keys.end());
    std::vector<rocks::Slice> slices(keys.size());
    std::ranges::transform(bytes, slices.begin(), &KeyBytes::slice);
    std::vector<rocks::PinnableSlice> found(keys.size());
    std::vector<rocks::Status> statuses(keys.size());
    database_->MultiGet({}, database_->DefaultColumnFamily(), keys.size(), slices.data(),
                        found.data(), statuses.data());
    for (size_t i = 0; i < keys.size(); ++i) {
      check_reading(statuses[i]);
      copy_value(found[i], values[i]);
    }
  }

  std::unique_ptr<Cursor> cursor() const override {
    return std::make_unique<RocksCursor>(*database_);
  }

  std::string write(std::span<const Change> changes) override {
    let_merges_catch_up();
    rocks::SstFileWriter file(rocks::EnvOptions(options_), options_, nullptr, false);
    rocks::Status status = file.Open(incoming_);
    // A file that overlaps no other would go to the last level, where none is ever merged with it.
    if (status.ok()) status = file.Delete(std::string(1, '\0'));
    for (size_t i = 0; i < changes.size() && status.ok(); ++i) {
      const auto [key, value] = changes[i];
      const rocks::Slice bytes(reinterpret_cast<const char*>(value.data()), value.size_bytes());
      status = value.empty() ? file.Delete(KeyBytes(key).slice())
                             : file.Put(KeyBytes(key).slice(), bytes);
    }
    if (status.ok()) status = file.Delete(std::string(sizeof(KeyBytes) + 1, '\xFF'));
    if (status.ok()) status = file.Finish();
    rocks::IngestExternalFileOptions how;
    how.move_files = true;
    how.write_global_seqno = false;
    if (status.ok()) status = database_->IngestExternalFile({incoming_}, how);
    return status.ok() ? "" : status.ToString();
  }

 private:
  // Each file is held open, and is one more that a read may have to ask.
  void let_merges_catch_up() {
    constexpr int kMostFiles = 64;
    constexpr int kMostPauses = 100;
    for (int i = 0; i < kMostPauses; ++i) {
      std::string files;
      database_->GetProperty(rocks::DB::Properties::kNumFilesAtLevelPrefix + "0", &files);
      if (files.empty() || std::stoi(files) < kMostFiles) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  const std::unique_ptr<rocks::Env> files_;
  const rocks::Options options_;
  const std::string incoming_;
  std::unique_ptr<rocks::DB> database_;
};

}  // namespace

std::unique_ptr<SpillDatabase> SpillDatabase::open(const Path& folder, uint64_t memory_limit) {
  return std::make_unique<RocksDatabase>(folder, memory_limit);
}

}  // namespace flotilla::table
