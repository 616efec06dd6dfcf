// Conversions between floats and the types of 16 bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backend/cuda/launch.cuh"

namespace flotilla::backend::cuda {

void CudaDevice::narrow(Precision precision, ConstMatrix from, MatrixView<uint16_t> out) const {
  for_each(*this, out.rows, out.columns, [=] __device__(size_t r, size_t c) {
    const float value = r < from.rows && c < from.columns ? from.row(r)[c] : 0;
    out.row(r)[c] = precision == Precision::kBf16 ? __nv_bfloat16_raw(__float2bfloat16_rn(value)).x
                                                  : __half_raw(__float2half_rn(value)).x;
  });
}

void CudaDevice::widen(Precision precision, const uint16_t* from, std::span<float> out,
                       bool adds) const {
  float* to = out.data();
  for_each(*this, 1, out.size(), [=] __device__(size_t /*row*/, size_t i) {
    const float value = precision == Precision::kBf16 ? __bfloat162float(__nv_bfloat16_raw{from[i]})
                                                      : __half2float(__half_raw{from[i]});
    to[i] = adds ? to[i] + value : value;
  });
}

}  // namespace flotilla::backend::cuda
