#pragma once

#include "backend/window.h"

namespace flotilla::backend {

// An item is a position in an image, and a lane is a channel. Padding counts for nothing.
struct Pool {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const auto& [down, across, channels] = window;
    const size_t row = item % window.positions() / across.outputs();
    const size_t column = item % across.outputs();
    const float* image = x + item / window.positions() * window.pixels() * channels;
    float* out = y + item * channels;
    float* own = chosen != nullptr ? chosen + item * channels : nullptr;
    size_t count = 0;
    for (size_t r = down.first(row); r < down.end(row); ++r) {
      for (size_t c = across.first(column); c < across.end(column); ++c) {
        const size_t pixel = r * across.length + c;
        take(image + pixel * channels, static_cast<float>(pixel), count++ == 0, out, own, first,
             end);
      }
    }
    if (takes_largest) return;
    const float share = 1 / static_cast<float>(count);
    FLOTILLA_SIMD
    for (size_t i = first; i < end; ++i) out[i] *= share;
  }

  // A tie goes to the first pixel, and a NaN wins.
  FLOTILLA_PORTABLE void take(const float* values, float pixel, bool is_first, float* out,
                              float* own, size_t first, size_t end) const {
    if (own != nullptr) {
      FLOTILLA_SIMD
      for (size_t i = first; i < end; ++i) own[i] = is_first || values[i] > out[i] ? pixel : own[i];
    }
    if (is_first) {  // NOLINT(bugprone-branch-clone): it does not look inside SIMD loops.
      FLOTILLA_SIMD
      for (size_t i = first; i < end; ++i) out[i] = values[i];
    } else if (takes_largest) {
      FLOTILLA_SIMD
      for (size_t i = first; i < end; ++i) {
        const float value = values[i];
        const float larger = value > out[i] ? value : out[i];
        out[i] = value == value ? larger : value;  // NOLINT(misc-redundant-expression)
      }
    } else {
      FLOTILLA_SIMD
      for (size_t i = first; i < end; ++i) out[i] += values[i];
    }
  }

  Window window;
  bool takes_largest = false;
  const float* x = nullptr;
  float* y = nullptr;
  float* chosen = nullptr;  // Unless it is null, it gets the pixel of each largest value.
};

// An item is a pixel. It adds to `dx`.
struct PoolBackward {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t first, size_t end) const {
    const auto& [down, across, channels] = window;
    const size_t pixel = item % window.pixels();
    const size_t row = pixel / across.length;
    const size_t column = pixel % across.length;
    const auto own = static_cast<float>(pixel);
    float* out = dx + item * channels;
    for (size_t r = down.first_over(row); r < down.end_over(row); ++r) {
      for (size_t c = across.first_over(column); c < across.end_over(column); ++c) {
        const size_t at =
            (item / window.pixels() * window.positions() + r * across.outputs() + c) * channels;
        if (chosen != nullptr) {
          FLOTILLA_SIMD
          for (size_t i = first; i < end; ++i) {
            const float gradient = dy[at + i];
            out[i] += chosen[at + i] == own ? gradient : 0;
          }
          continue;
        }
        const float share = 1 / static_cast<float>((down.end(r) - down.first(r)) *
                                                   (across.end(c) - across.first(c)));
        FLOTILLA_SIMD
        for (size_t i = first; i < end; ++i) out[i] += share * dy[at + i];
      }
    }
  }

  Window window;
  const float* chosen = nullptr;  // Null for a mean.
  const float* dy = nullptr;
  float* dx = nullptr;
};

}  // namespace flotilla::backend
