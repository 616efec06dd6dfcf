#include "libraries/numbers.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dnnl.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/process.h"

extern "C" void omp_set_num_threads(int count);

namespace stand_in {

size_t width_of(cudaDataType type) {
  if (type == CUDA_R_32F) return 4;
  return type == CUDA_R_16BF || type == CUDA_R_16F ? 2 : 0;
}

void widen(cudaDataType type, const void* from, size_t count, float* to) {
  if (type == CUDA_R_32F) std::copy_n(static_cast<const float*>(from), count, to);
  if (type == CUDA_R_16BF) std::copy_n(static_cast<const __nv_bfloat16*>(from), count, to);
  if (type == CUDA_R_16F) std::copy_n(static_cast<const __half*>(from), count, to);
}

void narrow(cudaDataType type, const float* from, size_t count, void* to) {
  if (type == CUDA_R_32F) std::copy_n(from, count, static_cast<float*>(to));
  if (type == CUDA_R_16BF) std::copy_n(from, count, static_cast<__nv_bfloat16*>(to));
  if (type == CUDA_R_16F) std::copy_n(from, count, static_cast<__half*>(to));
}

void round_to_tf32(std::vector<float>& values) {
  for (float& value : values) {
    const uint32_t bits = (std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1FFF};
    if (!std::isnan(value)) value = std::bit_cast<float>(bits);
  }
}

void add_product(size_t m, size_t n, size_t k, float alpha, Factor left, Factor right, float* out,
                 size_t out_stride) {
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', m, n, k, alpha,
                 left.data, left.stride, right.data, right.stride, 1, out, out_stride);
  if (status != dnnl_success) die("oneDNN refused a product");
}

}  // namespace stand_in
