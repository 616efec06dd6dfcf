// Work that comes in many small pieces: a product for each example, and the portable kernels.
#include <algorithm>
#include <array>

#include "backend/cpu/kernels.h"
#include "backend/kernel.h"
#include "tensor/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/small.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::CappedTag<float, 16>;

// The right factor, upright and in rows of whole vectors.
HWY_INLINE ConstMatrix upright(ConstMatrix b, bool transposed, Matrix room) {
  if (!transposed && b.columns == room.stride) return b;
  for (size_t r = 0; r < b.rows; ++r) {
    for (size_t c = 0; c < b.columns; ++c)
      (transposed ? room.row(c)[r] : room.row(r)[c]) = b.row(r)[c];
  }
  return room;
}

// Each row has a sum of its own, so that their multiply-adds overlap.
template <size_t... kRow>
HWY_INLINE void multiply_rows(const Product& p, ConstMatrix b, size_t first,
                              std::index_sequence<kRow...> /*rows*/) {
  const Floats d;
  const size_t down = p.transpose_a ? 1 : p.a.stride;
  const size_t along = p.transpose_a ? p.a.stride : 1;
  const float* a = p.a.data + first * down;
  for (size_t column = 0; column < p.out.columns; column += hn::Lanes(d)) {
    const auto store = [&](size_t row, auto sum) HWY_ATTR {
      HWY_ALIGN std::array<float, hn::MaxLanes(Floats())> sums;
      hn::Store(sum, d, sums.data());
      float* out = p.out.row(row) + column;
      for_vectors(std::min(hn::Lanes(d), p.out.columns - column), [&](auto e, size_t i) HWY_ATTR {
        const auto own = hn::LoadU(e, sums.data() + i);
        hn::StoreU(p.accumulate ? own + hn::LoadU(e, out + i) : own, e, out + i);
      });
    };
    const auto add = [&](auto... sum) HWY_ATTR {
      for (size_t k = 0; k < b.rows; ++k) {
        const auto right = hn::LoadU(d, b.row(k) + column);
        ((sum = hn::MulAdd(hn::Set(d, a[kRow * down + k * along]), right, sum)), ...);
      }
      (store(first + kRow, sum), ...);
    };
    add((static_cast<void>(kRow), hn::Zero(d))...);
  }
}

template <class Body>
HWY_NOINLINE HWY_FLATTEN void run_items(const Body body, size_t items, size_t lanes) {
  for (size_t item = 0; item < items; ++item) body(item, 0, lanes);
}

}  // namespace

HWY_FLATTEN void products(const Product& first, size_t count) {
  constexpr size_t kRows = 4;
  thread_local Buffer<float> room;
  Product p = first;
  const size_t lanes = hn::Lanes(Floats());
  const size_t inner = p.transpose_a ? p.a.rows : p.a.columns;
  const size_t stride = (p.out.columns + lanes - 1) / lanes * lanes;
  room.reset_to_zeros(inner * stride);
  for (size_t number = 0; number < count; ++number) {
    const ConstMatrix b = upright(p.b, p.transpose_b, {room.data(), inner, p.out.columns, stride});
    size_t row = 0;
    for (; row + kRows <= p.out.rows; row += kRows)
      multiply_rows(p, b, row, std::make_index_sequence<kRows>());
    for (; row < p.out.rows; ++row) multiply_rows(p, b, row, std::make_index_sequence<1>());
    p.a.data = p.a.row(p.a.rows);
    p.b.data = p.b.row(p.b.rows);
    p.out.data = p.out.row(p.out.rows);
  }
}

void run(const Kernel& kernel) {
  std::visit([&](const auto& body) { run_items(body, kernel.items, kernel.lanes); }, kernel.body);
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(products);
void products(const Product& first, size_t count) {
  HWY_DYNAMIC_DISPATCH(products)(first, count);
}

HWY_EXPORT(run);
void run(const Kernel& kernel) {
  HWY_DYNAMIC_DISPATCH(run)(kernel);
}

}  // namespace flotilla::backend::cpu
#endif
