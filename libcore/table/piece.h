// Parameters with their optimizers' state, in the pieces in which they are saved and copied.
// docs/recovery.md has the format, which does not depend on how a holder lays out its memory.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "table/store.h"

namespace flotilla::table {

struct PieceHeader {
  enum class Kind : uint32_t {
    kRows,
    kBlock,
    kLaneBlock,
    kMarkedRows,  // Each has its mark as one more float.
    kCandidates,  // Each has only that.
    kRemoved,     // Ids alone.
    kZeroed,      // In place of ids, the parameters of `Store::zeroed`.
  };
  // A lane's block has the lane's number in its offset, from this bit up.
  static constexpr int kLaneShift = 48;

  // With the header, and the padding to a multiple of 8.
  uint64_t bytes() const;
  bool has_ids() const { return kind != Kind::kBlock && kind != Kind::kLaneBlock; }
  bool has_rows() const { return kind == Kind::kRows || kind == Kind::kMarkedRows; }
  bool may_remove_rows() const { return kind == Kind::kCandidates || kind == Kind::kRemoved; }
  // Of a row, without its mark.
  size_t row_floats() const { return floats - (kind == Kind::kMarkedRows && floats > 0 ? 1 : 0); }

  Kind kind = Kind::kRows;
  uint32_t number = 0;  // Of the table, or of the block's parameter.
  uint64_t offset = 0;  // Of a block, within its parameter.
  uint32_t count = 0;   // Of rows, or of a block's weights.
  uint32_t floats = 0;  // For each of them, with the state.
};

// A view of one piece, whose bytes start at a multiple of 8.
struct Piece {
  // Makes room in `bytes`, for the caller to fill in the ids and values.
  static Piece make(const PieceHeader& header, Buffer<std::byte>& bytes);
  // Throws InputError unless `bytes` is one whole piece.
  static Piece view(std::span<std::byte> bytes);

  // Throws InputError unless it has so many `row_floats` for each row or weight, and so many of
  // those.
  void require(size_t floats, size_t count) const;

  PieceHeader header;
  std::span<uint64_t> ids;
  std::span<float> values;
};

using PieceSink = std::function<void(std::span<const std::byte> piece)>;

// The most rows in a piece, and the most bytes in any piece of a model.
size_t piece_rows(size_t row_floats);
uint64_t max_piece_bytes(const Layout& layout);

// Turns a store's rows and blocks into pieces and back.
class PieceCodec {
 public:
  explicit PieceCodec(Store& store);

  // The most rows of an index in a piece.
  size_t most_rows(size_t index) const;
  // All three last until the next call. The rows are as an index stores them.
  std::span<const std::byte> pack_rows(size_t index, std::span<const float* const> rows);
  std::span<const std::byte> pack_ids(PieceHeader::Kind kind, size_t table,
                                      std::span<const uint64_t> ids);
  std::span<const std::byte> pack_block(size_t block);
  // Sets what the piece has of `shards`. Throws InputError if it is of another model.
  void absorb(const Piece& piece, const ShardSet& shards);

 private:
  void absorb_block(const Piece& piece, const ShardSet& shards);

  Store& store_;
  std::vector<std::vector<Run>> runs_;  // For each table, the parts of a row in a piece's order.
  std::vector<size_t> row_floats_;
  Buffer<std::byte> bytes_;
  std::vector<uint64_t> ids_;
  std::vector<const float*> sources_;
  std::vector<float> wide_;
};

}  // namespace flotilla::table
