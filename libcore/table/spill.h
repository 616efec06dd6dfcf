// The disk tier: the rows for which a store has no memory, in RocksDB. A row is here or in memory,
// and never in both. Nothing here outlasts the process, since checkpoints hold all rows.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "table/shards.h"

namespace flotilla::table {

// A record is a row as it lies in memory, from its id on. The store's team may call `take` and
// `peek` side by side, and one thread calls all else.
class Spill {
 public:
  using Record = std::span<const float>;
  struct Leaving {
    size_t table;
    Record record;
  };
  struct Options {
    Path folder;  // It makes one of its own in there, and removes those of processes that died.
    uint64_t memory_limit = 0;
    // How many more bytes the process may take for rows. Below 0, so many have to go.
    std::function<int64_t()> room;
  };
  // All records as they were at one time. It must not outlast the spill.
  class View {
   public:
    virtual ~View() = default;
    // Goes to the start of one table's records in some shards.
    virtual void seek(size_t table, const ShardSet& shards) = 0;
    // It lasts until the next call, and is empty at the end.
    virtual Record next() = 0;
  };

  // Throws InputError if the folder cannot be used.
  static std::unique_ptr<Spill> open(Options options);
  virtual ~Spill() = default;
  virtual const Options& options() const = 0;

  // Both are false if the id has no record.
  virtual bool peek(size_t table, uint64_t id, std::vector<float>& record) = 0;
  virtual bool take(size_t table, uint64_t id, std::vector<float>& record) = 0;
  // Starts to read a record that is about to be taken. `fetch` sends those on their way.
  virtual void expect(size_t table, uint64_t id) = 0;
  virtual void fetch() = 0;

  // False if the disk will not have them. `trouble` then says why, from then on.
  virtual bool put(std::span<const Leaving> records) = 0;
  virtual const std::string& trouble() const = 0;
  virtual void erase(size_t table, uint64_t id) = 0;
  virtual void drop(size_t table, const ShardSet& shards) = 0;
  // Call it after many records have gone. Now and then it reads all others.
  virtual void tidy(const std::function<void()>& beat) = 0;

  virtual std::unique_ptr<View> view() = 0;
  // How many records that were taken had been read ahead, and how many had not.
  virtual std::pair<uint64_t, uint64_t> reads() const = 0;
};

}  // namespace flotilla::table
