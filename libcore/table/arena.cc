#include "table/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"

namespace flotilla::table {

Arena::~Arena() {
  for (const std::span<float> chunk : chunks_) ::munmap(chunk.data(), chunk.size_bytes());
}

float* Arena::allocate(size_t floats) {
  if (free_.size() < floats) {
    // Chunks double from 1 MiB to 64 MiB. Pages cost nothing until they are touched.
    const size_t size = std::max(floats, size_t{1} << (18 + std::min<size_t>(chunks_.size(), 6)));
    void* memory = ::mmap(nullptr, size * sizeof(float), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw Error("the tables cannot grow: {}; add pservers or memory", system_message(errno));
    }
    ::madvise(memory, size * sizeof(float), MADV_HUGEPAGE);
    free_ = chunks_.emplace_back(static_cast<float*>(memory), size);
  }
  float* result = free_.data();
  free_ = free_.subspan(floats);
  return result;
}

}  // namespace flotilla::table
