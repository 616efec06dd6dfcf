// The initializers' and the optimizers' formulas as Highway kernels.
#include <array>

#include "backend/cpu/kernels.h"
#include "base/prefetch.h"
#include "optim/sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/update.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/loop.h"

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {

#include "optim/formulas.h"

// One vector of weights, at position `at` of the planes.
template <class D>
struct Cell {
  using V = hn::Vec<D>;

  HWY_INLINE V operator()(float x) const { return hn::Set(D(), x); }
  HWY_INLINE V get(uint32_t plane) const {
    return hn::LoadU(D(), from.state + plane * from.stride + at);
  }
  HWY_INLINE void set(uint32_t plane, V x) const {
    hn::StoreU(x, D(), to.state + plane * to.stride + at);
  }
  HWY_INLINE V sqrt(V x) const { return hn::Sqrt(x); }
  HWY_INLINE V abs(V x) const { return hn::Abs(x); }
  HWY_INLINE V min(V a, V b) const { return hn::Min(a, b); }
  HWY_INLINE V max(V a, V b) const { return hn::Max(a, b); }
  HWY_INLINE V above(V a, V b, V x) const { return hn::IfThenElseZero(hn::Gt(a, b), x); }
  HWY_INLINE V pow(V x, float power) const {
    return hn::CallExp(D(), hn::CallLog(D(), x) * (*this)(power));
  }

  Planes from;
  Planes to;
  size_t at;
};

// A row or a block, with its gradient.
struct Strip {
  HWY_NOINLINE optim::Squares squares(const optim::Update& u, optim::Stage stage,
                                      float factor) const {
    std::array<float, HWY_LANES(float)> of_weights{};
    std::array<float, HWY_LANES(float)> of_measured{};
    for_vectors(size, [&](auto d, size_t i) HWY_ATTR {
      const auto w = hn::LoadU(d, planes.weights + i);
      const auto x = measured(Cell<decltype(d)>{planes, planes, i}, u, stage, factor,
                              hn::LoadU(d, gradient + i), w);
      hn::StoreU(hn::LoadU(d, of_weights.data()) + w * w, d, of_weights.data());
      hn::StoreU(hn::LoadU(d, of_measured.data()) + x * x, d, of_measured.data());
    });
    optim::Squares sums;
    for (size_t i = 0; i < std::min(size, of_weights.size()); ++i)
      sums = {sums.weights + of_weights[i], sums.measured + of_measured[i]};
    return sums;
  }

  Planes planes;
  const float* gradient;
  size_t size;
};

HWY_INLINE Strip strip_of(const Segment& segment, RowPair row) {
  return {{row.target + segment.offset, row.target + segment.state_offset, segment.width},
          row.source + segment.offset,
          segment.width};
}

HWY_NOINLINE optim::Factors factors_of(const Segment& segment, RowPair row,
                                       const optim::Update& u) {
  return row_factors(strip_of(segment, row), u);
}

template <class Formula>
HWY_INLINE void apply(const optim::Update& u, optim::Factors factors, const Strip& from,
                      Planes to) {
  // Left to itself, GCC makes a call for each vector.
  for_vectors(
      from.size, [&](auto d, size_t i) HWY_ATTR __attribute__((always_inline)) {
        const auto w = updated<Formula>(Cell<decltype(d)>{from.planes, to, i}, u, factors,
                                        hn::LoadU(d, from.gradient + i),
                                        hn::LoadU(d, from.planes.weights + i));
        hn::StoreU(w, d, to.weights + i);
      });
}

// These two work on copies, so that stores to the weights cannot alias their arguments.
template <class Formula>
HWY_FLATTEN void apply_dense(const DenseUpdate& dense) {
  const optim::Update u = *dense.update;
  apply<Formula>(u, u.factors, {dense.from, dense.gradient, dense.size}, dense.to);
}

template <class Formula>
HWY_FLATTEN void apply_rows(const optim::Update& given, const Segment& given_segment,
                            std::span<const RowPair> rows) {
  const optim::Update u = given;
  const Segment segment = given_segment;
  const bool needs_norms = u.needs_row_norms();
  const auto fetch = [&](size_t r) {
    prefetch(rows[r].target + segment.offset);
    prefetch(rows[r].target + segment.state_offset);
    prefetch(rows[r].target + segment.state_offset + segment.width - 1);
  };
  in_stages<8>(rows.size(), fetch, [&](size_t r) HWY_ATTR {
    const Strip row = strip_of(segment, rows[r]);
    apply<Formula>(u, needs_norms ? factors_of(given_segment, rows[r], given) : u.factors, row,
                   row.planes);
  });
}

void measure(const DenseUpdate& dense, optim::Stage stage, optim::Squares* out) {
  for (size_t at = 0; at < dense.size; at += kMeasuredFloats) {
    const Strip run{dense.from.shifted(at), dense.gradient + at,
                    std::min(kMeasuredFloats, dense.size - at)};
    *out++ = run.squares(*dense.update, stage, dense.update->factors.gradient);
  }
}

void measure_rows(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows,
                  optim::Sums* sums, size_t slot) {
  for (const RowPair row : rows) {
    sums->add(
        slot,
        strip_of(segment, row).squares(u, optim::Stage::kGradient, u.factors.gradient).measured);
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
  with_formula(dense.update->formula,
               [&](auto formula) HWY_ATTR { apply_dense<decltype(formula)>(dense); });
}

void update_rows(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows) {
  with_formula(u.formula,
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

HWY_EXPORT(measure);
void measure(const DenseUpdate& dense, optim::Stage stage, optim::Squares* out) {
  HWY_DYNAMIC_DISPATCH(measure)(dense, stage, out);
}

HWY_EXPORT(measure_rows);
void measure_rows(const optim::Update& u, const Segment& segment, std::span<const RowPair> rows,
                  optim::Sums* sums, size_t slot) {
  HWY_DYNAMIC_DISPATCH(measure_rows)(u, segment, rows, sums, slot);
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
