#pragma once

namespace flotilla {

// Starts to load the cache line at `address`, which need not be valid.
inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  // GCC takes a function that only prefetches for one with no effect, and drops its calls.
  asm volatile("");
}

}  // namespace flotilla
