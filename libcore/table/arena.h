#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace flotilla::table {

// Memory for rows and their indexes. It comes zeroed, never moves, and is freed all at once. It
// asks for huge pages, since both are read at random.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  float* allocate_row(size_t floats);
  std::span<uint64_t> allocate_slots(size_t count);
  // The slots of an index that has grown become room for rows.
  void recycle(std::span<uint64_t> slots);

 private:
  std::byte* take(size_t bytes, size_t alignment);

  std::vector<std::span<std::byte>> chunks_;
  std::span<std::byte> fresh_;
  std::vector<std::span<std::byte>> recycled_;
};

}  // namespace flotilla::table
