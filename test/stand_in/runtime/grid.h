// Runs a kernel's threads on the calling thread, block after block, in an order that keeps
// changing.
#pragma once

#include <cuda_runtime.h>

#include <string>

#include "stand_in.h"

namespace stand_in {

struct Failure {
  cudaError_t status = cudaSuccess;
  std::string why;

  explicit operator bool() const { return status != cudaSuccess; }
};

// After a failure, threads are left half run and it must not be called again.
Failure run_grid(const Launch& launch, int device);

}  // namespace stand_in
