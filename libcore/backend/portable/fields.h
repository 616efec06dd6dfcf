// Kernels whose item is one field of `size` floats, among others with no gaps.
#pragma once

#include <cmath>
#include <cstddef>

#include "base/portable.h"

namespace flotilla::backend {

struct Softmax {
  FLOTILLA_PORTABLE bool is_masked(size_t at) const {
    for (size_t i = 0; i < mask_size; ++i) {
      if (mask[at * mask_size + i] != 0) return false;
    }
    return mask_size > 0;
  }

  FLOTILLA_PORTABLE void operator()(size_t item, size_t /*first*/, size_t /*end*/) const {
    const size_t start = item * size;
    float largest = -INFINITY;
    for (size_t at = start; at < start + size; ++at) {
      if (!is_masked(at) && x[at] > largest) largest = x[at];
    }
    float sum = 0;
    for (size_t at = start; at < start + size; ++at)
      sum += y[at] = is_masked(at) ? 0 : expf(x[at] - largest);
    for (size_t at = start; at < start + size && sum != 0; ++at) y[at] /= sum;
  }

  size_t size = 0;
  const float* x = nullptr;
  float* y = nullptr;
  // So many floats for each value. One whose floats are all zeros gets no share.
  size_t mask_size = 0;
  const float* mask = nullptr;
};

// It adds to `dx`.
struct SoftmaxBackward {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t /*first*/, size_t /*end*/) const {
    const size_t start = item * size;
    float mean = 0;
    for (size_t at = start; at < start + size; ++at) mean += y[at] * dy[at];
    for (size_t at = start; at < start + size; ++at) dx[at] += y[at] * (dy[at] - mean);
  }

  size_t size = 0;
  const float* y = nullptr;
  const float* dy = nullptr;
  float* dx = nullptr;
};

// Gives a field the mean 0 and the variance 1, or else the length 1. With `dy` it adds the gradient
// to `out` instead.
struct Normalize {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t /*first*/, size_t /*end*/) const {
    const size_t start = item * size;
    const size_t stop = start + size;
    const float share = standardizes ? 1 / static_cast<float>(size) : 1;
    float mean = 0;
    for (size_t at = start; at < stop && standardizes; ++at) mean += x[at];
    mean *= share;
    float squares = 0;
    for (size_t at = start; at < stop; ++at) squares += (x[at] - mean) * (x[at] - mean);
    const float factor = 1 / sqrtf(squares * share + epsilon);
    if (dy == nullptr) {
      FLOTILLA_SIMD
      for (size_t at = start; at < stop; ++at) out[at] = (x[at] - mean) * factor;
      return;
    }
    float level = 0;
    float slope = 0;
    for (size_t at = start; at < stop; ++at) {
      level += dy[at];
      slope += dy[at] * (x[at] - mean);
    }
    level *= standardizes ? share : 0;
    slope *= share * factor * factor;
    FLOTILLA_SIMD
    for (size_t at = start; at < stop; ++at)
      out[at] += factor * (dy[at] - level - (x[at] - mean) * slope);
  }

  size_t size = 0;
  bool standardizes = false;
  float epsilon = 0;
  const float* x = nullptr;
  float* out = nullptr;
  const float* dy = nullptr;
};

}  // namespace flotilla::backend
