// Kernels that set vectors against each other.
#pragma once

#include <cmath>
#include <cstdint>

#include "tensor/matrix.h"

namespace flotilla::backend {

// An item is a field of a history, and a lane is a dimension. It writes the query, the field, their
// difference and their product.
struct Compare {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const float* q = query + item / fields * dim;
    const float* k = history + item * dim;
    float* out = y + 4 * item * dim;
    FLOTILLA_SIMD
    for (size_t i = first; i < end; ++i) {
      out[i] = q[i];
      out[dim + i] = k[i];
      out[2 * dim + i] = q[i] - k[i];
      out[3 * dim + i] = q[i] * k[i];
    }
  }

  size_t fields = 0;
  size_t dim = 0;
  const float* query = nullptr;
  const float* history = nullptr;
  float* y = nullptr;
};

// An item is an example. It adds to the gradients that are not null.
struct CompareBackward {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const size_t dim = forward.dim;
    for (size_t field = item * forward.fields; field < (item + 1) * forward.fields; ++field) {
      const float* g = forward.y + 4 * field * dim;
      if (d_query != nullptr) {
        FLOTILLA_SIMD
        for (size_t i = first; i < end; ++i)
          d_query[item * dim + i] +=
              g[i] + g[2 * dim + i] + g[3 * dim + i] * forward.history[field * dim + i];
      }
      if (d_history != nullptr) {
        FLOTILLA_SIMD
        for (size_t i = first; i < end; ++i)
          d_history[field * dim + i] +=
              g[dim + i] - g[2 * dim + i] + g[3 * dim + i] * forward.query[item * dim + i];
      }
    }
  }

  Compare forward;  // With the gradient in place of `y`.
  float* d_query = nullptr;
  float* d_history = nullptr;
};

// Moves the values below the diagonal of each example's square into a row, or back to both halves.
// An item is a row of a square, and a lane is a column.
struct Triangle {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const size_t i = item % size;
    float* listed = rows.row(item / size);
    float* own = squares + item * size;
    const size_t below = end < i ? end : i;
    for (size_t j = first; j < below; ++j)
      unfolds ? own[j] = listed[i * (i - 1) / 2 + j] : listed[i * (i - 1) / 2 + j] = own[j];
    for (size_t j = first > i ? first : i; j < end && unfolds; ++j)
      own[j] = j == i ? 0 : listed[j * (j - 1) / 2 + i];
  }

  size_t size = 0;
  bool unfolds = false;
  float* squares = nullptr;
  Matrix rows;
};

// An item is an example, whose own candidate competes with those of the others. It sets the logit
// of its own against all the rest, and replaces its row of products by that logit's gradient.
struct Contest {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t /*first*/, size_t /*end*/) const {
    constexpr float kUnopposed = 50;
    float* row = products.row(item);
    const uint32_t id = ids[item * id_stride];
    const float own = row[item] * sharpness - log_counts[item];
    float largest = -INFINITY;
    for (size_t j = 0; j < products.columns; ++j) {
      const bool is_same = j == item || (id != 0 && ids[j * id_stride] == id);
      row[j] = is_same ? -INFINITY : row[j] * sharpness - log_counts[j];
      largest = row[j] > largest ? row[j] : largest;
    }
    const bool is_opposed = largest > -INFINITY;
    float sum = 0;
    for (size_t j = 0; j < products.columns; ++j)
      sum += row[j] = is_opposed ? expf(row[j] - largest) : 0;
    const float factor = is_opposed ? -sharpness / sum : 0;
    FLOTILLA_SIMD
    for (size_t j = 0; j < products.columns; ++j) row[j] *= factor;
    row[item] = is_opposed ? sharpness : 0;
    *logits.row(item) = is_opposed ? own - largest - logf(sum) : kUnopposed;
  }

  Matrix products;
  float sharpness = 1;
  const float* log_counts = nullptr;
  const uint32_t* ids = nullptr;  // 0 is no candidate's.
  size_t id_stride = 0;
  Matrix logits;
};

// An item is a row, which is multiplied by its own factor.
struct ScaleRows {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const float factor = *factors.row(item);
    float* row = values.row(item);
    FLOTILLA_SIMD
    for (size_t i = first; i < end; ++i) row[i] *= factor;
  }

  Matrix values;
  ConstMatrix factors;
};

}  // namespace flotilla::backend
