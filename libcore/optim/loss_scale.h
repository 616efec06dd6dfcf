#pragma once

#include <cstdint>

namespace flotilla::optim {

// How the factor of the loss changes, in training with fp16.
struct LossScaling {
  bool operator==(const LossScaling&) const = default;

  double first = 32768;
  bool is_dynamic = true;
  int64_t grows_after = 1000;
  int64_t shrinks_after = 2;
  double growth = 2;
  double shrinkage = 0.8;
};

// Every holder of parameters keeps one, and takes it through the same updates.
struct LossScale {
  double now(const LossScaling& rule) const { return factor > 0 ? factor : rule.first; }
  void advance(const LossScaling& rule, bool has_overflowed);

  double factor = 0;  // 0 before the first update.
  uint64_t finite_run = 0;
  uint64_t overflow_run = 0;
  uint64_t skipped = 0;
};

}  // namespace flotilla::optim
