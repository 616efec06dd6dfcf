// Does nothing. It is here so that the probe of the sort compiles.
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace cuda::std {
using ::std::plus;
}

namespace cub {

struct DeviceReduce {
  static cudaError_t ReduceByKey(auto&&...) { return cudaSuccess; }
};

}  // namespace cub
