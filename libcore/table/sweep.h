#pragma once

#include <vector>

#include "table/piece.h"

namespace flotilla::table {

// Reads some shards out of a store, a piece at a time, while training goes on. It keeps one bit a
// row. It must not outlast the store's next `hold`, and only the store's thread may call it.
class Sweep {
 public:
  enum class Kind {
    // Gives everything as it was at the start. What a step would change goes out ahead of it.
    kSnapshot,
    // Gives rows as they are. One that changes afterwards is given again in the next pass.
    kCopy
  };

  Sweep(Store& store, const ShardSet& shards, Kind kind, PieceSink sink);

  // Gives at most one piece. False once the pass is over.
  bool advance();
  // Starts another pass of a copy. Only the last has the dense blocks, which every step changes.
  void rewind(bool is_last);
  // To be called between the store's `stage` and `commit`.
  void before_commit();

 private:
  struct Range {
    size_t thread;
    size_t table;
    std::vector<bool> is_due;  // By the rows' numbers.
  };

  bool give_block();
  void take(Range& range, size_t number);
  void give_rows(size_t table);

  Store& store_;
  const ShardSet shards_;
  const Kind kind_;
  const PieceSink sink_;
  PieceCodec codec_;
  std::vector<Range> ranges_;
  std::vector<const float*> rows_;  // Those of the piece that is being filled.
  size_t next_block_ = 0;
  size_t next_range_ = 0;
  size_t next_row_ = 0;
};

}  // namespace flotilla::table
