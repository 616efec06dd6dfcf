// How kernels start. Built without nvcc, they go to the stand-in that the tests supply.
#pragma once

#include <algorithm>

#include "backend/cuda/device.h"

#ifndef __CUDACC__
#include <stand_in.h>
#endif

namespace flotilla::backend::cuda {

inline constexpr unsigned kBlockThreads = 256;

// The kernel must stride over its work, since it may get fewer blocks than it asks for.
template <class... Parameters, class... Arguments>
void launch(const CudaDevice& device, void (*kernel)(Parameters...), size_t blocks,
            Arguments... arguments) {
  if (blocks == 0) return;
  const auto grid = static_cast<unsigned>(std::min<size_t>(blocks, device.most_blocks()));
#ifdef __CUDACC__
  kernel<<<grid, kBlockThreads, 0, device.stream()>>>(arguments...);
#else
  launch_shared(kernel, grid, kBlockThreads, 0, device.stream(), Parameters(arguments)...);
#endif
  check(cudaGetLastError(), "start a kernel");
}

template <class Body>
__global__ void visit_all(size_t rows, size_t columns, Body body) {
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t at = size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < rows * columns;
       at += threads) {
    body(at / columns, at % columns);
  }
}

// Calls `body(row, column)` on the device, with neighbouring columns on neighbouring threads.
template <class Body>
void for_each(const CudaDevice& device, size_t rows, size_t columns, Body body) {
  launch(device, visit_all<Body>, (rows * columns + kBlockThreads - 1) / kBlockThreads, rows,
         columns, body);
}

}  // namespace flotilla::backend::cuda
