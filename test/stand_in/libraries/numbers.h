// Arrays of fp32, bf16 or fp16. The libraries compute in fp32, and convert on the way in and out.
#pragma once

#include <library_types.h>

#include <cstddef>
#include <vector>

namespace stand_in {

// Zero for any other type.
size_t width_of(cudaDataType type);

void widen(cudaDataType type, const void* from, size_t count, float* to);
// Rounds to the nearest, ties to even.
void narrow(cudaDataType type, const float* from, size_t count, void* to);
// Tensor cores keep 10 bits of the mantissa.
void round_to_tf32(std::vector<float>& values);

struct Factor {
  const float* data;
  size_t stride;
  bool transposed = false;
};

// out += alpha * op(left) * op(right), row-major, where out is m x n and the inner size is k.
void add_product(size_t m, size_t n, size_t k, float alpha, Factor left, Factor right, float* out,
                 size_t out_stride);

}  // namespace stand_in
