// Losses cost one evaluation a row, so they are scalar code in double precision.
#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"

namespace flotilla::backend::cpu {
namespace {

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

double log_sum_exp(const float* x, size_t count) {
  const double largest = *std::max_element(x, x + count);
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  return largest + std::log(sum);
}

}  // namespace

double loss(Loss loss, ConstMatrix outputs, const float* labels, Matrix d_outputs) {
  double sum = 0;
  for (size_t r = 0; r < outputs.rows; ++r) {
    const float* x = outputs.row(r);
    float* dx = d_outputs.row(r);
    const double first = x[0];
    const double label = labels[r];
    if (loss == Loss::kBinary) {
      sum += std::max(first, 0.0) - first * label + std::log1p(std::exp(-std::abs(first)));
      dx[0] = static_cast<float>(sigmoid(first) - label);
    } else if (loss == Loss::kRegression) {
      sum += (first - label) * (first - label);
      dx[0] = static_cast<float>(2 * (first - label));
    } else {
      const auto truth = static_cast<size_t>(label);
      const double total = log_sum_exp(x, outputs.columns);
      sum += total - x[truth];
      for (size_t c = 0; c < outputs.columns; ++c) {
        dx[c] = static_cast<float>(std::exp(x[c] - total) - (c == truth ? 1 : 0));
      }
    }
  }
  return sum;
}

void scores(Loss loss, ConstMatrix outputs, Matrix scores) {
  for (size_t r = 0; r < outputs.rows; ++r) {
    const float* x = outputs.row(r);
    float* out = scores.row(r);
    if (loss == Loss::kMulticlass) {
      const double total = log_sum_exp(x, outputs.columns);
      for (size_t c = 0; c < outputs.columns; ++c) {
        out[c] = static_cast<float>(std::exp(x[c] - total));
      }
    } else {
      out[0] = loss == Loss::kBinary ? static_cast<float>(sigmoid(x[0])) : x[0];
    }
  }
}

}  // namespace flotilla::backend::cpu
