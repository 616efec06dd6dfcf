#include "table/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/host.h"

namespace flotilla::table {

Arena::~Arena() {
  for (const std::span<std::byte> region : regions_) ::munmap(region.data(), region.size());
}

void* Arena::allocate(size_t bytes) {
  constexpr size_t kLine = 64;
  bytes = (bytes + kLine - 1) / kLine * kLine;
  if (fresh_.size() < bytes) {
    // Regions double from 1 MiB to 256 MiB. Pages cost nothing until they are touched.
    const size_t size = std::max(bytes, size_t{1} << (20 + std::min<size_t>(regions_.size(), 8)));
    void* memory =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      throw Error("the tables cannot grow: {}; add pservers or memory", system_message(errno));
    }
    wants_huge_pages_ ? prefer_huge_pages(memory, size)
                      : void(::madvise(memory, size, MADV_NOHUGEPAGE));
    fresh_ = regions_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  return std::exchange(fresh_, fresh_.subspan(bytes)).data();
}

void Arena::release(std::span<std::byte> zeros) {
  const auto page = static_cast<size_t>(::getpagesize());
  void* first = zeros.data();
  size_t bytes = zeros.size();
  if (std::align(page, page, first, bytes) != nullptr)
    ::madvise(first, bytes / page * page, MADV_DONTNEED);
}

}  // namespace flotilla::table
