// RocksDB, set up for records that are written in bulk, read one by one, and never outlast it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace flotilla::table {

// Any thread may read, and one writes. Reading throws Error if the disk fails.
class SpillDatabase {
 public:
  using Value = std::span<const float>;
  // The hash is `mix(id)`, so the records of a shard are one range.
  struct Key {
    auto operator<=>(const Key&) const = default;

    uint64_t table;
    uint64_t hash;
  };
  struct Change {
    Key key;
    Value value;  // An empty one removes the key.
  };
  // It sees the records as they were when it was made.
  class Cursor {
   public:
    virtual ~Cursor() = default;
    virtual void seek(Key first, Key end) = 0;
    // False at the end.
    virtual bool next(Key& key, std::vector<float>& value) = 0;
  };

  // Throws InputError if the folder cannot be used.
  static std::unique_ptr<SpillDatabase> open(const Path& folder, uint64_t memory_limit);
  virtual ~SpillDatabase() = default;

  // A value is left empty if its key has none.
  virtual void read(Key key, std::vector<float>& value) const = 0;
  virtual void read(std::span<const Key> keys, std::span<std::vector<float>> values) const = 0;
  virtual std::unique_ptr<Cursor> cursor() const = 0;
  // The keys rise. Returns why none of it was written, if so.
  virtual std::string write(std::span<const Change> changes) = 0;
};

}  // namespace flotilla::table
