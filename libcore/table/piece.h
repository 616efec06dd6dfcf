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
  enum class Kind : uint32_t { kRows, kBlock, kLaneBlock };
  // A lane's block has the lane's number in its offset, from this bit up.
  static constexpr int kLaneShift = 48;

  // With the header, and the padding to a multiple of 8.
  uint64_t bytes() const;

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

  // Throws InputError unless it has so many floats for each row or weight, and so many of those.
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

  size_t row_floats(size_t table) const { return row_floats_[table]; }
  // Both last until the next call.
  std::span<const std::byte> pack_rows(size_t table, std::span<const float* const> rows);
  std::span<const std::byte> pack_block(size_t block);
  // Sets what the piece has of `shards`. Throws InputError if it is of another model.
  void absorb(const Piece& piece, const ShardSet& shards);

 private:
  Store& store_;
  std::vector<std::vector<Run>> runs_;  // For each table, the parts of a row in a piece's order.
  std::vector<size_t> row_floats_;
  Buffer<std::byte> bytes_;
  std::vector<uint64_t> ids_;
  std::vector<const float*> sources_;
  std::vector<float*> found_;
};

}  // namespace flotilla::table
