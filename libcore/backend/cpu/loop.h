// The loop that every Highway kernel uses. The guard toggles, so that this file is compiled once
// for each instruction set.
#if defined(FLOTILLA_BACKEND_CPU_LOOP_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLOTILLA_BACKEND_CPU_LOOP_H
#undef FLOTILLA_BACKEND_CPU_LOOP_H
#else
#define FLOTILLA_BACKEND_CPU_LOOP_H
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `body(d, i)` to cover [0, count), where `d` describes the vector that starts at `i`. The
// tail runs the same body on narrower vectors, so a value's result does not depend on its place.
template <class Body>
HWY_INLINE void for_vectors(size_t count, const Body& body) {
  const hn::ScalableTag<float> full;
  const hn::CappedTag<float, 4> four;
  size_t i = 0;
  for (; i + hn::Lanes(full) <= count; i += hn::Lanes(full)) body(full, i);
  for (; i + hn::Lanes(four) <= count; i += hn::Lanes(four)) body(four, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
