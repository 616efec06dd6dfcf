#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "base/hash.h"
#include "base/portable.h"

namespace flotilla {

// The first values of the row `id` of a sparse parameter, or of the block at offset `id` of a dense
// one. They follow from the arguments alone.
struct Initializer {
  enum class Type { kUniform, kNormal, kConstant };

  FLOTILLA_PORTABLE float value(uint64_t seed, uint64_t id, uint64_t index) const {
    constexpr double kTurn = 6.283185307179586;
    const uint64_t stream = draw(seed, id);
    double unit = 1;
    if (type == Type::kUniform) unit = 2 * unit_interval(draw(stream, index)) - 1;
    if (type == Type::kNormal) {
      unit = std::sqrt(-2 * std::log(1 - unit_interval(draw(stream, 2 * index)))) *
             std::cos(kTurn * unit_interval(draw(stream, 2 * index + 1)));
    }
    return static_cast<float>(scale * unit);
  }

  void fill(uint64_t seed, uint64_t id, std::span<float> values) const {
    for (size_t i = 0; i < values.size(); ++i) values[i] = value(seed, id, i);
  }

  Type type = Type::kConstant;
  double scale = 0;  // The bound, the standard deviation or the constant.
};

}  // namespace flotilla
