// The initializers' and the optimizers' formulas as Highway kernels.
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

template <class Formula>
HWY_INLINE void apply(const optim::Update& u, const float* gradient, Planes from, Planes to,
                      size_t size) {
  for_vectors(size, [&](auto d, size_t i) HWY_ATTR {
    const Arithmetic<decltype(d)> m;
    auto w = hn::LoadU(d, from.weights + i);
    auto first = hn::Zero(d);
    auto second = hn::Zero(d);
    if constexpr (Formula::kStates > 0) first = hn::LoadU(d, from.first + i);
    if constexpr (Formula::kStates > 1) second = hn::LoadU(d, from.second + i);
    Formula::apply(m, u, hn::LoadU(d, gradient + i) * m(u.gradient_scale), w, first, second);
    hn::StoreU(w, d, to.weights + i);
    if constexpr (Formula::kStates > 0) hn::StoreU(first, d, to.first + i);
    if constexpr (Formula::kStates > 1) hn::StoreU(second, d, to.second + i);
  });
}

// The arguments of these two are copies, so that stores to the weights cannot alias them.
template <class Formula>
HWY_FLATTEN void apply_dense(const optim::Update u, const DenseUpdate dense) {
  apply<Formula>(u, dense.gradient, dense.from, dense.to, dense.size);
}

template <class Formula>
HWY_FLATTEN void apply_rows(const optim::Update u, const Segment segment,
                            std::span<const RowPair> rows) {
  constexpr size_t kAhead = 16;
  for (size_t r = 0; r < rows.size(); ++r) {
    if (r + kAhead < rows.size()) {
      const float* later = rows[r + kAhead].target;
      prefetch(later + segment.offset);
      prefetch(later + segment.state_offset);
      prefetch(later + segment.state_offset + segment.width - 1);
    }
    float* state = rows[r].target + segment.state_offset;
    const Planes row{rows[r].target + segment.offset, state, state + segment.width};
    apply<Formula>(u, rows[r].source + segment.offset, row, row, segment.width);
  }
}

// The compiler makes vectors of it, since Highway cannot multiply 64-bit integers.
HWY_FLATTEN void initialize(const Initializer& initializer, uint64_t seed, uint64_t id,
                            std::span<float> values) {
  if (initializer.type != Initializer::Type::kUniform) return initializer.fill(seed, id, values);
  const Initializer uniform{Initializer::Type::kUniform, initializer.scale};
  float* out = values.data();
  const size_t size = values.size();
#pragma omp simd
  for (size_t i = 0; i < size; ++i) out[i] = uniform.value(seed, id, i);
}

void update(const DenseUpdate& dense) {
  with_formula(dense.update->rule, [&](auto formula) HWY_ATTR {
    apply_dense<decltype(formula)>(*dense.update, dense);
  });
}

void update_rows(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows) {
  with_formula(u.rule,
               [&](auto formula) HWY_ATTR { apply_rows<decltype(formula)>(u, segment, rows); });
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(initialize);
void initialize(const Initializer& initializer, uint64_t seed, uint64_t id,
                std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(initialize)(initializer, seed, id, values);
}

HWY_EXPORT(update);
void update(const DenseUpdate& dense) {
  if (dense.veto == nullptr || *dense.veto == 0) HWY_DYNAMIC_DISPATCH(update)(dense);
}

HWY_EXPORT(update_rows);
void update_rows(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows) {
  HWY_DYNAMIC_DISPATCH(update_rows)(u, segment, rows);
}

}  // namespace flotilla::backend::cpu
#endif
