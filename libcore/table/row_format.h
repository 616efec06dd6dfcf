// How a row lies in memory. Optimizers, pieces and models see it *wide*: its weights, any counts,
// and then its state, all as floats. Only a row of 16 bits is stored otherwise.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>

#include "backend/device.h"
#include "tensor/layout.h"

namespace flotilla::table {

// The last word of a row, where a store needs one. Both clocks wrap.
struct Mark {
  static constexpr uint8_t kSaves = 64;
  static constexpr uint8_t kMostHeat = 3;

  uint16_t age_in(uint64_t later_period) const {
    return static_cast<uint16_t>(later_period - period);
  }

  uint16_t period = 0;    // In which it was last seen.
  uint8_t sightings = 0;  // Of a candidate, which is an id that has yet to be admitted.
  // These two are the holder's own, and do not travel.
  uint8_t save : 6 = 0;  // The save that is the first to have its last change.
  uint8_t heat : 2 = 0;  // The rounds of eviction that it will stay in memory for.
};
static_assert(sizeof(Mark) == sizeof(float));

struct RowFormat {
  bool is_narrow() const { return precision != backend::Precision::kFloat; }
  size_t weights() const { return width - (has_counts ? kCountFloats : 0); }
  // The room that it takes, in floats, without its id.
  size_t stored() const {
    const size_t counts = width - weights();
    return (is_narrow() ? counts + (whole - counts + 1) / 2 : whole) + (has_mark ? 1 : 0);
  }
  size_t bytes() const { return sizeof(uint64_t) + stored() * sizeof(float); }

  // These take a stored row.
  size_t counts_offset() const { return is_narrow() ? 0 : weights(); }
  Mark mark(const float* row) const {
    Mark own;
    if (has_mark) std::memcpy(static_cast<void*>(&own), row + stored() - 1, sizeof own);
    return own;
  }
  void set_mark(float* row, Mark own) const {
    if (has_mark) std::memcpy(row + stored() - 1, &own, sizeof own);
  }

  // Sets the first `floats` of `wide`, which are `width` or `whole`.
  void widen(const float* row, size_t floats, float* wide) const;
  // With a seed, a value goes up or down at random, and is right on average. With none it goes to
  // the nearer. fp16 stops at its largest value.
  void narrow(const float* wide, std::optional<uint64_t> seed, float* row) const;

  size_t width = 0;  // As it travels.
  size_t whole = 0;  // With its state.
  bool has_counts = false;
  bool has_mark = false;
  // Of the weights. A narrow state is in bf16, since squares of gradients are too small for fp16.
  backend::Precision precision = backend::Precision::kFloat;
};

}  // namespace flotilla::table
