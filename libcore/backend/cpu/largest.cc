#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "backend/cpu/kernels.h"

namespace flotilla::backend::cpu {

// A count of the values' leading bits leaves few that have to be compared.
void take_largest(std::span<float> values, float* companions, std::span<Entry> out) {
  constexpr int kDropped = 19;
  const auto size_of = [](float value) { return std::bit_cast<uint32_t>(value) << 1 >> 1; };
  std::array<uint32_t, 1 << (31 - kDropped)> counts{};
  for (const float value : values) ++counts[size_of(value) >> kDropped];
  size_t least = counts.size();
  for (size_t above = 0; above < out.size();) above += counts[--least];

  thread_local std::vector<uint64_t> ranked;
  ranked.clear();
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t size = size_of(values[i]);
    if (size >> kDropped >= least) ranked.push_back(uint64_t{~size} << 32 | i);
  }
  std::ranges::nth_element(ranked, ranked.begin() + std::ssize(out));
  for (size_t i = 0; i < out.size(); ++i) {
    const auto index = static_cast<uint32_t>(ranked[i]);
    out[i] = {index, values[index]};
    values[index] = companions[index] = 0;
  }
}

}  // namespace flotilla::backend::cpu
