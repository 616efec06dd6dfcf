#pragma once

namespace flotilla {

// Starts to load the cache line at `address`, which need not be valid. It aims at the second-level
// cache, which can wait for more lines at once than the first.
inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches for one with no effect, and drops its calls.
  asm volatile("");
}

}  // namespace flotilla
