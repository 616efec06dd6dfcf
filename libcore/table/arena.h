#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace flotilla::table {

// Memory for rows and their indexes. It comes zeroed, on a cache line, never moves, and is freed
// all at once. It asks for huge pages, since both are read at random.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  void* allocate(size_t bytes);

 private:
  std::vector<std::span<std::byte>> regions_;
  std::span<std::byte> fresh_;
};

}  // namespace flotilla::table
