// Does nothing. It is here so that the probe of the sort compiles.
#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceSelect {
  static cudaError_t Unique(auto&&...) { return cudaSuccess; }
};

}  // namespace cub
