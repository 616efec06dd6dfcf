#pragma once

#include <algorithm>
#include <vector>

#include "base/host.h"

namespace flotilla::bench {

template <class Action>
double seconds_of(const Action& action) {
  const double start = monotonic_seconds();
  action();
  return monotonic_seconds() - start;
}

// Of `action(turn)`, back to back, after a tenth as many turns to warm up.
template <class Action>
double median_seconds(size_t turns, const Action& action) {
  std::vector<double> times;
  for (size_t turn = 0; turn < turns + turns / 10; ++turn) {
    const double seconds = seconds_of([&] { action(turn); });
    if (turn >= turns / 10) times.push_back(seconds);
  }
  std::ranges::sort(times);
  return times[turns / 2];
}

}  // namespace flotilla::bench
