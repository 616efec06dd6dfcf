// The optimizers' formulas as Highway kernels.
#include "backend/cpu/kernels.h"
#include "base/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/update.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {

#include "optim/formulas.h"

template <class D>
struct Arithmetic {
  HWY_INLINE hn::Vec<D> operator()(float x) const { return hn::Set(D(), x); }
  HWY_INLINE hn::Vec<D> sqrt(hn::Vec<D> x) const { return hn::Sqrt(x); }
};

// The arguments are copies, so that stores to the rows cannot alias them.
template <class Formula>
HWY_FLATTEN void apply(const optim::Update u, const Segment segment,
                       std::span<const RowPair> rows) {
  constexpr size_t kAhead = 16;
  for (size_t r = 0; r < rows.size(); ++r) {
    if (r + kAhead < rows.size()) {
      const float* later = rows[r + kAhead].target;
      prefetch(later + segment.offset);
      prefetch(later + segment.state_offset);
      prefetch(later + segment.state_offset + segment.width - 1);
    }
    const float* gradient = rows[r].source + segment.offset;
    float* weights = rows[r].target + segment.offset;
    float* state = rows[r].target + segment.state_offset;
    for_vectors(segment.width, [&](auto d, size_t i) HWY_ATTR {
      const Arithmetic<decltype(d)> m;
      auto w = hn::LoadU(d, weights + i);
      auto first = hn::Zero(d);
      auto second = hn::Zero(d);
      if constexpr (Formula::kStates > 0) first = hn::LoadU(d, state + i);
      if constexpr (Formula::kStates > 1) second = hn::LoadU(d, state + segment.width + i);
      Formula::apply(m, u, hn::LoadU(d, gradient + i) * m(u.gradient_scale), w, first, second);
      hn::StoreU(w, d, weights + i);
      if constexpr (Formula::kStates > 0) hn::StoreU(first, d, state + i);
      if constexpr (Formula::kStates > 1) hn::StoreU(second, d, state + segment.width + i);
    });
  }
}

void update(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows) {
  switch (u.rule) {
    case optim::Rule::kSgd:
      return apply<SgdFormula>(u, segment, rows);
    case optim::Rule::kMomentum:
      return apply<MomentumFormula>(u, segment, rows);
    case optim::Rule::kAdagrad:
      return apply<AdagradFormula>(u, segment, rows);
    case optim::Rule::kAdam:
      return apply<AdamFormula>(u, segment, rows);
  }
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(update);
void update(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows) {
  HWY_DYNAMIC_DISPATCH(update)(u, segment, rows);
}

}  // namespace flotilla::backend::cpu
#endif
