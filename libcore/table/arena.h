#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace flotilla::table {

// Memory for rows and their indexes. It comes zeroed, on a cache line, never moves, and is freed
// all at once. Both are read at random, which is quicker in huge pages.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // For memory that has to be given back page by page. Call it first.
  void avoid_huge_pages() { wants_huge_pages_ = false; }
  void* allocate(size_t bytes);
  // Gives the whole pages of some zeros back to the system. They may be used again at any time.
  static void release(std::span<std::byte> zeros);

 private:
  bool wants_huge_pages_ = true;
  std::vector<std::span<std::byte>> regions_;
  std::span<std::byte> fresh_;
};

}  // namespace flotilla::table
