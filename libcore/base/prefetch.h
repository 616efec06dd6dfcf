#pragma once

#include <algorithm>
#include <cstddef>

namespace flotilla {

// Starts to load the cache line at `address`, which need not be valid. It aims at the second-level
// cache, which can wait for more lines at once than the first.
inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches for one with no effect, and drops its calls.
  asm volatile("");
}

// Calls each of the `stages` for all of [0, count), with each stage two bursts ahead of the next.
// Prefetches overlap their page walks only if few instructions lie between them, so a stage runs
// for a whole burst at a time. A burst of more than some thirty cache lines is slower again.
template <size_t kBurst, class... Stages>
void in_stages(size_t count, const Stages&... stages) {
  constexpr size_t kAhead = 2 * kBurst;
  for (size_t lead = 0; lead < count + (sizeof...(stages) - 1) * kAhead; lead += kBurst) {
    size_t lag = 0;
    const auto run = [&](const auto& stage) {
      if (lag > lead) return;
      const size_t end = std::min(count, lead - lag + kBurst);
      for (size_t i = lead - lag; i < end; ++i) stage(i);
      lag += kAhead;
    };
    (run(stages), ...);
  }
}

}  // namespace flotilla
