#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "runtime/counts.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

// Addresses are never used again, so that a pointer to freed memory stays a fault.
constexpr size_t kReservedBytes = size_t{256} << 30;
constexpr size_t kGuardBytes = 256 << 10;
constexpr size_t kAlignment = 256;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// NaN like new memory, but with other bits, so that copying new memory over it shows.
constexpr auto kCanary = [] {
  std::array<uint32_t, kAlignment / sizeof(uint32_t)> words{};
  words.fill(0xFFA5C3E1);
  return words;
}();

char* reserved = nullptr;
size_t reserved_used = 0;
auto& allocations = *new std::map<const char*, Allocation>;  // By first page.
auto& exposed = *new std::vector<Allocation*>;

size_t round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::span<char> take_pages(size_t bytes) {
  if (reserved == nullptr) {
    void* mapped = mmap(nullptr, kReservedBytes, PROT_NONE, kPrivate, -1, 0);
    if (mapped == MAP_FAILED) die("cannot reserve addresses for device memory");
    reserved = static_cast<char*>(mapped);
  }
  const std::span pages(reserved + reserved_used + kGuardBytes, round_up(bytes, getpagesize()));
  reserved_used += kGuardBytes + pages.size();
  if (reserved_used + kGuardBytes > kReservedBytes) die("all addresses have been used once");
  // Protection changes far faster on huge pages.
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
  return pages;
}

void protect(const Allocation& allocation, int access) {
  if (mprotect(allocation.pages.data(), allocation.pages.size(), access) != 0) {
    die("the host cannot map more device memory");
  }
}

void check_canary(const Allocation& allocation) {
  if (is_canary_intact(allocation)) return;
  fault(cudaErrorIllegalAddress,
        fmt::format("a write went outside an allocation of {} bytes", allocation.bytes));
}

}  // namespace

void* allocate(size_t bytes, bool pinned) {
  const size_t room =
      pinned ? kReservedBytes / 4 : machine().memory_bytes - bytes_in_use(current_device());
  if (bytes > room) return nullptr;
  const size_t padded = round_up(bytes, kAlignment);
  const std::span pages = take_pages(kAlignment + padded);
  char* start = pages.data() + pages.size() - padded;
  Allocation& allocation = allocations[pages.data()];
  allocation = {start, bytes, pages, current_device(), pinned, pinned};
  protect(allocation, PROT_READ | PROT_WRITE);
  std::memcpy(start - kAlignment, kCanary.data(), kAlignment);
  std::memcpy(start + padded - kAlignment, kCanary.data(), kAlignment);
  std::memset(start, 0xFF, bytes);
  if (!pinned) protect(allocation, PROT_NONE);
  exposed.reserve(2 * allocations.size());
  add_one(pinned ? &Counts::pinned_allocations : &Counts::device_allocations);
  return start;
}

void release(const Allocation& allocation) {
  hide_memory();
  if (allocation.pinned) check_canary(allocation);
  const std::span pages = allocation.pages;
  if (mmap(pages.data(), pages.size(), PROT_NONE, kPrivate | MAP_FIXED, -1, 0) == MAP_FAILED) {
    die("the host cannot unmap device memory");
  }
  allocations.erase(pages.data());
}

size_t bytes_in_use(int device) {
  size_t total = 0;
  for (const auto& [first_page, allocation] : allocations) {
    if (!allocation.pinned && allocation.device == device) {
      total += round_up(allocation.bytes, kAlignment);
    }
  }
  return total;
}

bool is_reserved(const void* address) {
  return reserved != nullptr && overlap(address, 1, reserved, kReservedBytes);
}

Allocation* allocation_at(const void* address) {
  const auto after = allocations.upper_bound(static_cast<const char*>(address));
  if (after == allocations.begin()) return nullptr;
  Allocation& found = std::prev(after)->second;
  return address <= found.pages.data() + found.pages.size() ? &found : nullptr;
}

Allocation* allocation_of(const void* start, size_t bytes) {
  Allocation* found = allocation_at(start);
  if (found == nullptr || start < found->start || bytes > found->bytes) return nullptr;
  return start <= found->start + (found->bytes - bytes) ? found : nullptr;
}

bool is_reachable(const void* start, size_t bytes, int device) {
  if (bytes == 0) return true;
  const Allocation* found = allocation_of(start, bytes);
  return found != nullptr && (found->pinned || found->device == device);
}

bool overlap(const void* one, size_t one_bytes, const void* other, size_t other_bytes) {
  const auto a = reinterpret_cast<uintptr_t>(one);
  const auto b = reinterpret_cast<uintptr_t>(other);
  return std::max(a, b) < std::min(a + one_bytes, b + other_bytes);
}

void expose(Allocation& allocation) {
  if (allocation.exposed) return;
  protect(allocation, PROT_READ | PROT_WRITE);
  allocation.exposed = true;
  exposed.push_back(&allocation);
}

bool expose(const void* start, size_t bytes) {
  if (bytes == 0 || !is_reserved(start)) return true;
  Allocation* found = allocation_of(start, bytes);
  if (found == nullptr) {
    fault(cudaErrorIllegalAddress, "queued or captured work uses memory that has been freed");
    return false;
  }
  expose(*found);
  return true;
}

bool is_canary_intact(const Allocation& allocation) {
  const size_t slack = round_up(allocation.bytes, kAlignment) - allocation.bytes;
  const auto* canary = reinterpret_cast<const char*>(kCanary.data());
  return std::memcmp(allocation.start - kAlignment, canary, kAlignment) == 0 &&
         std::memcmp(allocation.start + allocation.bytes, canary + kAlignment - slack, slack) == 0;
}

void hide_memory() {
  for (Allocation* allocation : exposed) {
    check_canary(*allocation);
    protect(*allocation, PROT_NONE);
    allocation->exposed = false;
  }
  exposed.clear();
}

}  // namespace stand_in
