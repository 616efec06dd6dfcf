// The losses of one row, written once for any back end. They cost little, so they are in double.
#pragma once

#include <cmath>

#include "backend/device.h"
#include "base/portable.h"

namespace flotilla::backend {

FLOTILLA_PORTABLE inline double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

FLOTILLA_PORTABLE inline double log_sum_exp(const float* x, size_t count) {
  double largest = x[0];
  for (size_t i = 1; i < count; ++i) largest = x[i] > largest ? x[i] : largest;
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  return largest + std::log(sum);
}

// Sets `dx` to the gradient.
FLOTILLA_PORTABLE inline double row_loss(Loss loss, const float* x, size_t count, double label,
                                         float* dx) {
  const double first = x[0];
  if (loss == Loss::kRetrieval) {
    for (size_t c = 1; c < count; ++c) dx[c] = 0;
    dx[0] = static_cast<float>(-label * sigmoid(-first));
    return label * ((first < 0 ? -first : 0) + std::log1p(std::exp(-std::fabs(first))));
  }
  if (loss == Loss::kBinary) {
    dx[0] = static_cast<float>(sigmoid(first) - label);
    return (first > 0 ? first : 0) - first * label + std::log1p(std::exp(-std::fabs(first)));
  }
  if (loss == Loss::kRegression) {
    dx[0] = static_cast<float>(2 * (first - label));
    return (first - label) * (first - label);
  }
  const auto truth = static_cast<size_t>(label);
  const double total = log_sum_exp(x, count);
  for (size_t c = 0; c < count; ++c) {
    dx[c] = static_cast<float>(std::exp(x[c] - total) - (c == truth ? 1 : 0));
  }
  return total - x[truth];
}

// The same for row r, with its weight.
FLOTILLA_PORTABLE inline double weighted_loss(Loss loss, const float* x, size_t count,
                                              const Truth& truth, size_t r, float* dx) {
  const float label = truth.labels[r * truth.stride];
  const float weight =
      std::isnan(label) ? 0 : truth.factor * (truth.weights != nullptr ? truth.weights[r] : 1);
  const double own = row_loss(loss, x, count, std::isnan(label) ? 0 : label, dx);
  const float gain = weight * truth.gain * (truth.scale != nullptr ? *truth.scale : 1);
  for (size_t c = 0; c < count; ++c) dx[c] *= gain;
  return weight * own;
}

// Outputs as probabilities, or else the first as it is.
inline void row_scores(Loss loss, const float* x, size_t count, float* out) {
  if (loss != Loss::kMulticlass) {
    out[0] = loss == Loss::kBinary ? static_cast<float>(sigmoid(x[0])) : x[0];
    return;
  }
  const double total = log_sum_exp(x, count);
  for (size_t c = 0; c < count; ++c) out[c] = static_cast<float>(std::exp(x[c] - total));
}

}  // namespace flotilla::backend
