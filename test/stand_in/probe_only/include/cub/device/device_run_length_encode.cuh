// Does nothing. It is here so that the probe of the sort compiles.
#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceRunLengthEncode {
  static cudaError_t Encode(auto&&...) { return cudaSuccess; }
};

}  // namespace cub
