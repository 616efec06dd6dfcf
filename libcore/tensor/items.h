#pragma once

#include <cstdint>

namespace flotilla {

// An id that does not fit a batch's grid of examples and sparse columns, since it is one of a list
// or has a weight. Its vector, times that weight, is added to its cell's. A batch's items are
// sorted by example, and then by column.
struct Item {
  uint32_t example = 0;
  uint32_t column = 0;
  float weight = 1;
};

}  // namespace flotilla
