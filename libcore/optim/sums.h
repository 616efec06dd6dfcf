#pragma once

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace flotilla::optim {

// Exact sums of floats that are not negative. A norm made of them has the same bits in whatever
// order, and on whatever nodes, its parts were added.
//
// A sum is one long integer in units of 2^-150, with 32 bits of it in each 64-bit word, so that
// four billion terms need no carry.
class Sums {
 public:
  static constexpr size_t kWords = 9;

  // Makes it so many sums, all zero.
  void reset(size_t count) { words_.assign(count * kWords, 0); }
  const std::vector<uint64_t>& words() const { return words_; }
  std::vector<uint64_t>& words() { return words_; }

  // What is not finite counts as the largest float.
  void add(size_t slot, float term) {
    const auto bits = std::bit_cast<uint32_t>(term < FLT_MAX ? std::abs(term) : FLT_MAX);
    const uint32_t exponent = bits >> 23;
    if (exponent == 0) return;
    const uint64_t value = uint64_t{(bits & 0x7FFFFF) | 0x800000} << exponent % 32;
    words_[slot * kWords + exponent / 32] += value & 0xFFFFFFFF;
    words_[slot * kWords + exponent / 32 + 1] += value >> 32;
  }

  // Adds the `words` of other sums.
  void add(std::span<const uint64_t> words) {
    for (size_t i = 0; i < std::min(words.size(), words_.size()); ++i) words_[i] += words[i];
  }

  double total(size_t slot) const {
    double sum = 0;
    for (size_t i = 0; i < kWords; ++i)
      sum += std::ldexp(static_cast<double>(words_[slot * kWords + i]),
                        static_cast<int>(32 * i) - 150);
    return sum;
  }
  float norm(size_t slot) const { return static_cast<float>(std::sqrt(total(slot))); }

 private:
  std::vector<uint64_t> words_;
};

}  // namespace flotilla::optim
