// Does nothing. It is here so that the probe of the sort compiles.
#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceScan {
  static cudaError_t ExclusiveSum(auto&&...) { return cudaSuccess; }
};

}  // namespace cub
