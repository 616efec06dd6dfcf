#include "table/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace flotilla::table {

Arena::~Arena() {
  for (const std::span<std::byte> chunk : chunks_) ::munmap(chunk.data(), chunk.size());
}

std::byte* Arena::take(size_t bytes, size_t alignment) {
  if (fresh_.size() < bytes + alignment) {
    // Chunks double from 1 MiB to 64 MiB. Pages cost nothing until they are touched.
    const size_t size = std::max(bytes, size_t{1} << (20 + std::min<size_t>(chunks_.size(), 6)));
    void* memory =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw Error("the tables cannot grow: {}; add pservers or memory", system_message(errno));
    }
    ::madvise(memory, size, MADV_HUGEPAGE);
    recycled_.push_back(fresh_);
    fresh_ = chunks_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  const size_t gap = -reinterpret_cast<uintptr_t>(fresh_.data()) % alignment;
  std::byte* result = fresh_.data() + gap;
  fresh_ = fresh_.subspan(gap + bytes);
  return result;
}

float* Arena::allocate_row(size_t floats) {
  const size_t bytes = floats * sizeof(float);
  while (!recycled_.empty() && recycled_.back().size() < bytes) recycled_.pop_back();
  if (recycled_.empty()) return reinterpret_cast<float*>(take(bytes, alignof(float)));
  std::byte* result = recycled_.back().data();
  recycled_.back() = recycled_.back().subspan(bytes);
  std::memset(result, 0, bytes);
  return reinterpret_cast<float*>(result);
}

std::span<uint64_t> Arena::allocate_slots(size_t count) {
  return {reinterpret_cast<uint64_t*>(take(count * sizeof(uint64_t), alignof(uint64_t))), count};
}

void Arena::recycle(std::span<uint64_t> slots) {
  recycled_.push_back(std::as_writable_bytes(slots));
}

}  // namespace flotilla::table
