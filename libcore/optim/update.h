// What a kernel needs to update some weights, worked out once for all of them.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"

namespace flotilla::optim {

// Rules that differ only in their numbers share one.
enum class Formula {
  kStill,
  kSgd,
  kMomentum,
  kAdagrad,
  kAdam,
  kAdamax,
  kAdadelta,
  kRmsProp,
  kFtrl,
  kLars,
  kLamb
};

// The norms of an update come in two stages, since the second needs the first.
enum class Stage {
  kGradient,  // Of the gradient as it came, for clipping.
  kTrust,     // Of the weights and of their direction, for LARS and LAMB.
};
inline constexpr size_t kStages = 2;

// Sums of squares over some weights.
struct Squares {
  float weights = 0;
  float measured = 0;  // Of the gradient or the direction, as the stage says.
};

// The numbers that follow from norms: of a whole dense parameter, or of one row.
struct Factors {
  float gradient = 1;  // It also turns the sum over the examples into their mean.
  float trust = 1;     // On the rate.
};

// The planes of state that model averaging adds after the rule's. optim/averaging.h explains them.
inline constexpr uint32_t kAveragingPlanes = 3;
inline constexpr uint32_t kMostPlanes = 3 + kAveragingPlanes;

struct Update {
  FLOTILLA_PORTABLE bool needs_row_norms() const {
    return row_clip > 0 || row_wise || formula == Formula::kLars || formula == Formula::kLamb;
  }
  FLOTILLA_PORTABLE uint32_t planes() const {
    return rule_planes + (averages ? kAveragingPlanes : 0);
  }

  Formula formula = Formula::kStill;
  uint32_t rule_planes = 0;
  Factors factors;

  // What happens to the gradient first.
  bool in_global_norm = false;
  bool adjusts = false;  // Whether any of the next three has an effect.
  float clip_value = FLT_MAX;
  float l1 = 0;
  float l2 = 0;
  float row_clip = 0;

  bool nesterov = false;
  bool centered = false;
  bool row_wise = false;
  float rate = 0;  // For Adam and Adamax, with the mean's bias correction.
  float decay1 = 0;
  float gain1 = 0;  // 1 - decay1
  float decay2 = 1;
  float gain2 = 1;
  float mean_correction = 1;  // 1 / (1 - beta1^t)
  float root_correction = 1;  // 1 / sqrt(1 - beta2^t)
  float epsilon = 0;
  float kept = 1;  // The share of a weight that AdamW's decay leaves.
  float weight_decay = 0;
  float lars_coeff = 0;
  float power = 0.5F;  // FTRL's, of the summed squares.
  float ftrl_l1 = 0;   // Both times the rate.
  float ftrl_l2 = 0;

  bool averages = false;
  float window = 0;
  float last_window = 0;
  float lag = 0;  // The updates since the window began, and since the last one did.
  float last_lag = 0;
};

FLOTILLA_PORTABLE inline float clip_factor(float most, float norm) {
  return norm > most ? most / norm : 1;
}

// The trust of LARS or LAMB, from the norms of the weights and of their direction.
FLOTILLA_PORTABLE inline float trust_of(const Update& u, float weights, float direction) {
  if (weights == 0 || direction == 0) return 1;
  if (u.formula == Formula::kLamb) return weights / direction;
  if (u.weight_decay == 0) return 1;
  return u.lars_coeff * weights / (direction + u.weight_decay * weights + u.epsilon);
}

}  // namespace flotilla::optim
