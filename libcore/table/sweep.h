#pragma once

#include <deque>
#include <vector>

#include "table/piece.h"

namespace flotilla::table {

// Reads some shards out of a store, a piece at a time, while training goes on. It keeps one bit for
// each row in memory. Only the store's thread may call it, and after a `hold` only `restart`.
//
// A pass gives the dense blocks, then what was on disk at the start, and then what is in memory.
class Sweep final : Store::Watcher {
 public:
  enum class Kind {
    // Gives everything as it was at the start. What would change or move goes out ahead of that.
    kSnapshot,
    // Gives rows as they are. One that changes afterwards is given again in the next pass, and one
    // that is removed is given as such.
    kCopy
  };

  // A snapshot with `changes` gives only those of the tables.
  Sweep(Store& store, const ShardSet& shards, Kind kind, PieceSink sink,
        std::optional<Changes> changes = std::nullopt);
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() override { store_.unwatch(*this); }

  // Gives at most one piece. False once the pass is over.
  bool advance();
  // Starts another pass of a copy. Only the last has the dense blocks, which every step changes.
  void rewind(bool is_last);
  // Makes every row of a copy due again.
  void restart();
  // To be called between the store's `stage` and `commit`.
  void before_commit();

 private:
  struct Range {
    size_t thread;
    size_t index;
    std::vector<bool> is_due;  // By the rows' numbers.
  };
  // Copies of rows of one index.
  struct Parcel {
    size_t index = 0;
    size_t count = 0;
    std::vector<float> records;
  };

  void before_erasing(size_t thread, size_t index, std::span<const uint32_t> numbers) override;
  void removed(size_t table, uint64_t id) override;

  bool is_wanted(size_t index, const float* row) const;
  bool give_head();
  bool give_block();
  bool give_spilled();
  bool give_resident();
  bool give_owed();
  void take(Range& range, size_t number);
  void give_rows(size_t index);
  bool add(Parcel& parcel, size_t index, Spill::Record record) const;
  void give(Parcel& parcel);

  Store& store_;
  const ShardSet shards_;
  const Kind kind_;
  const PieceSink sink_;
  std::optional<Changes> changes_;
  PieceCodec codec_;
  bool owes_zeroed_;
  std::vector<Range> ranges_;
  std::vector<const float*> rows_;  // Those of the piece that is being filled.
  size_t next_block_ = 0;
  size_t next_range_ = 0;
  size_t next_row_ = 0;

  std::unique_ptr<Spill::View> spilled_;  // Null once it has been read.
  size_t spilled_table_ = 0;
  std::array<Parcel, 2> parcels_;  // Of rows, and of candidates.
  // For each table, the ids that a copy has yet to give, wherever they are by then.
  std::vector<std::deque<uint64_t>> owed_;
};

}  // namespace flotilla::table
