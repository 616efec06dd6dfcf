// From floats to the nearest values of 16 bits. A tie goes to the even one.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/rounding.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {
namespace {

// In the upper half. A NaN's carry could otherwise make it a number.
HWY_INLINE uint32_t bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t near = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC00000 : near;
}

// Adding a number 2^13 times as large drops the bits that fp16 lacks.
HWY_INLINE float nearest_fp16(float value) {
  const float size = std::abs(value);
  const auto power = std::bit_cast<float>(std::bit_cast<uint32_t>(size) & 0x7F800000);
  const float large = std::max(power, 0x1p-14F) * 0x1p13F;
  return std::copysign(size >= 65520 ? INFINITY : (size + large) - large, value);
}

template <class T, class Convert>
HWY_INLINE void convert_rows(ConstMatrix from, T* to, const Convert& convert) {
  if (from.stride == from.columns) from = {from.data, 1, from.rows * from.columns};
  for (size_t r = 0; r < from.rows; ++r, to += from.columns) {
    const float* row = from.row(r);
#pragma omp simd
    for (size_t i = 0; i < from.columns; ++i) to[i] = convert(row[i]);
  }
}

}  // namespace

HWY_FLATTEN void narrow_to_bf16(ConstMatrix from, uint16_t* to) {
  convert_rows(from, to,
               [](float x) HWY_ATTR { return static_cast<uint16_t>(bf16_bits(x) >> 16); });
}

HWY_FLATTEN void round_to(Precision precision, ConstMatrix from, float* to) {
  if (precision == Precision::kFp16)
    return convert_rows(from, to, [](float x) HWY_ATTR { return nearest_fp16(x); });
  convert_rows(from, to, [](float x) HWY_ATTR { return std::bit_cast<float>(bf16_bits(x)); });
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(narrow_to_bf16);
void narrow_to_bf16(ConstMatrix from, uint16_t* to) {
  HWY_DYNAMIC_DISPATCH(narrow_to_bf16)(from, to);
}

HWY_EXPORT(round_to);
void round_to(Precision precision, ConstMatrix from, float* to) {
  HWY_DYNAMIC_DISPATCH(round_to)(precision, from, to);
}

}  // namespace flotilla::backend::cpu
#endif
