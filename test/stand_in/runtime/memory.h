// Device and pinned memory. Each allocation starts as NaN and lies between guard pages, with a
// canary in what is left of its own pages. Device memory is protected except while work uses it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stand_in {

struct Allocation {
  char* start;
  size_t bytes;
  std::span<char> pages;
  int device;
  bool pinned;
  bool exposed;
};

// On the current device. Null if it is full.
void* allocate(size_t bytes, bool pinned);
void release(const Allocation& allocation);
size_t bytes_in_use(int device);

// Whether the address is among those kept for allocations, be they live or freed.
bool is_reserved(const void* address);
// The live allocation whose pages, or the byte after them, have this address.
Allocation* allocation_at(const void* address);
// The live allocation that has all of this range.
Allocation* allocation_of(const void* start, size_t bytes);
// Whether a kernel on this device could use all of this range.
bool is_reachable(const void* start, size_t bytes, int device);
bool overlap(const void* one, size_t one_bytes, const void* other, size_t other_bytes);

// Lifts the protection until hide_memory(). It may be called from a signal handler.
void expose(Allocation& allocation);
// The same for a range, unless it is pageable. A fault, and false, if it has been freed.
bool expose(const void* start, size_t bytes);
bool is_canary_intact(const Allocation& allocation);
// Checks the canaries of what was exposed, and protects it.
void hide_memory();

}  // namespace stand_in
