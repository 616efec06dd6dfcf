#include "optim/loss_scale.h"

#include <algorithm>
#include <utility>

namespace flotilla::optim {

void LossScale::advance(const LossScaling& rule, bool has_overflowed) {
  constexpr double kLargest = 0x1p60;
  factor = now(rule);
  skipped += has_overflowed ? 1 : 0;
  if (!rule.is_dynamic) return;
  uint64_t& run = has_overflowed ? overflow_run : finite_run;
  (has_overflowed ? finite_run : overflow_run) = 0;
  if (std::cmp_less(++run, has_overflowed ? rule.shrinks_after : rule.grows_after)) return;
  run = 0;
  factor = std::clamp(factor * (has_overflowed ? rule.shrinkage : rule.growth), 1.0, kLargest);
}

}  // namespace flotilla::optim
