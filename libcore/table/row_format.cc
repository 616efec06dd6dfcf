#include "table/row_format.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"

namespace flotilla::table {
namespace {

constexpr uint32_t kFp16Rebias = (127 - 15) << 10;

// `chance` is 16 random bits, which carry into the last bit that is kept.
uint16_t to_bf16(float value, uint32_t chance) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_extreme = (bits & 0x7FFFFFFF) >= 0x7F7F0000;
  return static_cast<uint16_t>((bits + (is_extreme ? 0 : chance)) >> 16);
}

uint16_t to_fp16(float value, uint32_t chance) {
  constexpr float kLargest = 65504;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float size = std::min(std::abs(value), kLargest);
  if (std::isnan(value)) return 0x7E00;
  const uint32_t rest = size < 0x1p-14F
                            ? (static_cast<uint32_t>(size * 0x1p40F) + chance) >> 16
                            : ((std::bit_cast<uint32_t>(size) + (chance >> 3)) >> 13) - kFp16Rebias;
  return static_cast<uint16_t>(sign | rest);
}

float from_bf16(uint16_t half) {
  return std::bit_cast<float>(uint32_t{half} << 16);
}

float from_fp16(uint16_t half) {
  const uint32_t rest = half & 0x7FFFU;
  const float size = rest < 0x400     ? static_cast<float>(rest) * 0x1p-24F
                     : rest >= 0x7C00 ? NAN
                                      : std::bit_cast<float>((rest + kFp16Rebias) << 13);
  return half >= 0x8000 ? -size : size;
}

}  // namespace

// A narrow row is its counts as floats, and then its weights and its state.
void RowFormat::widen(const float* row, size_t floats, float* wide) const {
  if (!is_narrow()) return void(std::copy_n(row, floats, wide));
  const size_t counts = width - weights();
  std::copy_n(row, counts, wide + weights());
  const auto* next = reinterpret_cast<const std::byte*>(row + counts);
  const auto take = [&](size_t first, size_t end, auto convert) {
    for (uint16_t half = 0; first < end; next += sizeof half) {
      std::memcpy(&half, next, sizeof half);
      wide[first++] = convert(half);
    }
  };
  precision == backend::Precision::kFp16 ? take(0, weights(), [](auto x) { return from_fp16(x); })
                                         : take(0, weights(), [](auto x) { return from_bf16(x); });
  take(width, floats, [](auto x) { return from_bf16(x); });
}

void RowFormat::narrow(const float* wide, std::optional<uint64_t> seed, float* row) const {
  if (!is_narrow()) return void(std::copy_n(wide, whole, row));
  const size_t counts = width - weights();
  std::copy_n(wide + weights(), counts, row);
  auto* next = reinterpret_cast<std::byte*>(row + counts);
  uint64_t chances = 0;
  uint64_t done = 0;
  const auto put = [&](size_t first, size_t end, auto convert) {
    for (; first < end; ++first, ++done, chances >>= 16, next += sizeof(uint16_t)) {
      if (done % 4 == 0) chances = seed ? draw(*seed, done) : 0x8000800080008000;
      const uint16_t half = convert(wide[first], static_cast<uint32_t>(chances & 0xFFFF));
      std::memcpy(next, &half, sizeof half);
    }
  };
  const auto bf16 = [](float x, uint32_t chance) { return to_bf16(x, chance); };
  const auto fp16 = [](float x, uint32_t chance) { return to_fp16(x, chance); };
  precision == backend::Precision::kFp16 ? put(0, weights(), fp16) : put(0, weights(), bf16);
  put(width, whole, bf16);
}

}  // namespace flotilla::table
