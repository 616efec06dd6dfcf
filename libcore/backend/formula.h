// Elementwise work as a short program, which a device runs in one pass over memory.
// graph/expression.h writes such programs, and derives their gradients.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/portable.h"

namespace flotilla::backend {

enum class Code : uint8_t {
  kConstant,
  kScalar,
  kVector,  // A source that repeats with the period.
  kMatrix,
  kNoise,  // Uniform in [0, 1), from the row's key, the column and the constant.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kGate,  // b where a is above 0, and otherwise 0.
  kRelu,
  kSigmoid,
  kTanh,
  kExp,
  kLog,
  kSqrt,
  kStore,
  kSum,  // Sets a vector to the totals of each place in the period.
};

// `a` and `b` are earlier instructions, and stand for their results.
struct Instruction {
  Code code = Code::kConstant;
  uint8_t a = 0;
  uint8_t b = 0;
  uint8_t operand = 0;  // The number of a source or of a target.
  float constant = 0;
};

inline constexpr size_t kMostInstructions = 96;
inline constexpr size_t kMostOperands = 12;

// Stores and sums come last, so a target may be a source too.
struct Formula {
  std::vector<Instruction> code;
  size_t fixed = 0;  // So many first instructions give the same in every period.
  bool draws = false;
  bool sums = false;
};

struct Operands {
  // A vector's stride is 0.
  struct Source {
    const float* data = nullptr;
    size_t stride = 0;
  };
  struct Target {
    float* data = nullptr;  // Null if it is not wanted.
    size_t stride = 0;
    bool adds = false;  // Only of a matrix.
  };

  size_t rows = 0;
  size_t columns = 0;
  size_t period = 1;  // It divides `columns`.
  std::array<Source, kMostOperands> sources{};
  std::array<Target, kMostOperands> targets{};
  const uint32_t* keys = nullptr;  // For each row.
  float scalar = 0;
};

FLOTILLA_PORTABLE inline uint32_t stirred(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6B;
  x = (x ^ (x >> 13)) * 0xC2B2AE35;
  return x ^ (x >> 16);
}

// Resumed runs depend on these values.
FLOTILLA_PORTABLE inline float noise(uint32_t key, float salt, uint32_t column) {
  const uint32_t bits = stirred(stirred(key + static_cast<uint32_t>(salt)) ^ stirred(column + 1));
  return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
}

}  // namespace flotilla::backend
