#pragma once

#include <cstddef>

#include "base/portable.h"

namespace flotilla::backend {

// A rectangle that slides over an image. Images lie row after row with no gaps, and the channels of
// a pixel lie together.
struct Window {
  struct Axis {
    FLOTILLA_PORTABLE size_t outputs() const { return (length + 2 * padding - size) / stride + 1; }
    // The pixels under the window at a position.
    FLOTILLA_PORTABLE size_t first(size_t position) const {
      return position * stride > padding ? position * stride - padding : 0;
    }
    FLOTILLA_PORTABLE size_t end(size_t position) const {
      const size_t reach = position * stride + size - padding;
      return reach < length ? reach : length;
    }
    // The positions at which it covers a pixel.
    FLOTILLA_PORTABLE size_t first_over(size_t pixel) const {
      return pixel + padding < size ? 0 : (pixel + padding - size) / stride + 1;
    }
    FLOTILLA_PORTABLE size_t end_over(size_t pixel) const {
      const size_t reach = (pixel + padding) / stride + 1;
      return reach < outputs() ? reach : outputs();
    }

    size_t length = 1;
    size_t size = 1;
    size_t stride = 1;
    size_t padding = 0;
  };

  FLOTILLA_PORTABLE size_t pixels() const { return down.length * across.length; }
  FLOTILLA_PORTABLE size_t positions() const { return down.outputs() * across.outputs(); }

  Axis down;
  Axis across;
  size_t channels = 1;
};

}  // namespace flotilla::backend
