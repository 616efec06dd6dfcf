// The kernels that are written once, for every back end.
//
// One is a function of an item and a range of its lanes, and no two such write the same memory. The
// CPU gives it all the lanes of an item at once, and a GPU gives each lane a thread.
#pragma once

#include <variant>

#include "backend/device.h"
#include "backend/portable/fields.h"
#include "backend/portable/pairs.h"
#include "backend/portable/pooling.h"

namespace flotilla::backend {

// An item is an entry. Those that are not zero have different indexes.
struct AddEntries {
  FLOTILLA_PORTABLE void operator()(size_t item, size_t /*first*/, size_t /*end*/) const {
    if (entries[item].value != 0 && entries[item].index < size)
      out[entries[item].index] += factor * entries[item].value;
  }

  const Entry* entries = nullptr;
  float factor = 1;
  float* out = nullptr;
  size_t size = 0;
};

struct Kernel {
  std::variant<AddEntries, Compare, CompareBackward, Contest, Normalize, Pool, PoolBackward,
               ScaleRows, Softmax, SoftmaxBackward, Triangle>
      body;
  size_t items = 0;
  size_t lanes = 1;
};

}  // namespace flotilla::backend
