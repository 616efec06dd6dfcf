// The optimizers' formulas, on one weight.
#pragma once

#include "backend/cuda/launch.cuh"
#include "base/portable.h"

namespace flotilla::backend::cuda {

#include "optim/formulas.h"

// A formula reaches only the planes that its rule has, which the analyzer cannot see.
// NOLINTBEGIN(clang-analyzer-core.NullDereference)
struct Cell {
  FLOTILLA_PORTABLE float operator()(float x) const { return x; }
  FLOTILLA_PORTABLE float get(uint32_t plane) const { return from.state[plane * from.stride + at]; }
  FLOTILLA_PORTABLE void set(uint32_t plane, float x) const {
    to.state[plane * to.stride + at] = x;
  }
  FLOTILLA_PORTABLE float sqrt(float x) const { return sqrtf(x); }
  FLOTILLA_PORTABLE float abs(float x) const { return fabsf(x); }
  FLOTILLA_PORTABLE float min(float a, float b) const { return fminf(a, b); }
  FLOTILLA_PORTABLE float max(float a, float b) const { return fmaxf(a, b); }
  FLOTILLA_PORTABLE float above(float a, float b, float x) const { return a > b ? x : 0; }
  FLOTILLA_PORTABLE float pow(float x, float power) const { return powf(x, power); }

  Planes from;
  Planes to;
  size_t at;
};
// NOLINTEND(clang-analyzer-core.NullDereference)

// A row or a block, with its gradient.
struct Strip {
  // Of every `stride`-th weight from `first` on.
  FLOTILLA_PORTABLE optim::Squares squares(const optim::Update& u, optim::Stage stage, float factor,
                                           size_t first = 0, size_t stride = 1) const {
    optim::Squares sums;
    for (size_t i = first; i < size; i += stride) {
      const float w = planes.weights[i];
      const float x = measured(Cell{planes, planes, i}, u, stage, factor, gradient[i], w);
      sums = {sums.weights + w * w, sums.measured + x * x};
    }
    return sums;
  }

  Planes planes;
  const float* gradient;
  size_t size;
};

FLOTILLA_PORTABLE inline void optimize(const optim::Update& u, optim::Factors factors,
                                       float gradient, const Cell& cell) {
  with_formula(u.formula, [&](auto formula) {
    cell.to.weights[cell.at] =
        updated<decltype(formula)>(cell, u, factors, gradient, cell.from.weights[cell.at]);
  });
}

}  // namespace flotilla::backend::cuda
