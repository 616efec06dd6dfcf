// The optimizers' formulas, on one weight.
#pragma once

#include "backend/cuda/launch.cuh"
#include "base/portable.h"

namespace flotilla::backend::cuda {

#include "optim/formulas.h"

struct Arithmetic {
  FLOTILLA_PORTABLE float operator()(float x) const { return x; }
  FLOTILLA_PORTABLE float sqrt(float x) const { return sqrtf(x); }
};

// Updates element `i` of the planes.
FLOTILLA_PORTABLE inline void optimize(const optim::Update& u, float gradient, Planes from,
                                       Planes to, size_t i) {
  with_formula(u.rule, [&](auto formula) {
    using Formula = decltype(formula);
    float w = from.weights[i];
    float first = Formula::kStates > 0 ? from.first[i] : 0;
    float second = Formula::kStates > 1 ? from.second[i] : 0;
    Formula::apply(Arithmetic(), u, gradient * u.gradient_scale, w, first, second);
    to.weights[i] = w;
    if (Formula::kStates > 0) to.first[i] = first;
    if (Formula::kStates > 1) to.second[i] = second;
  });
}

}  // namespace flotilla::backend::cuda
