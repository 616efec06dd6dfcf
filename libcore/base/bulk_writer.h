#pragma once

#include <array>
#include <cstddef>
#include <future>
#include <memory>
#include <span>

#include "base/storage.h"

namespace flotilla {

// Writes a large file while the caller works out what comes next. Where the file system allows, it
// goes past the page cache, which is quicker and leaves the memory to the tables.
class BulkWriter final : public Storage::Sink {
 public:
  explicit BulkWriter(const Path& path);

  void append(std::span<const std::byte> bytes) override;
  void finish() override;

 private:
  static constexpr size_t kPieceBytes = 4 << 20;
  struct alignas(4096) Piece {
    std::array<std::byte, kPieceBytes> bytes;
  };

  void write_piece(const Piece& piece);
  void wait();

  File file_;
  std::unique_ptr<Piece> filling_;
  std::unique_ptr<Piece> leaving_;
  size_t filled_ = 0;
  uint64_t written_ = 0;
  bool is_direct_ = false;
  std::future<void> writing_;  // Last, so that it ends before what it uses.
};

}  // namespace flotilla
