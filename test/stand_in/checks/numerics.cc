// Mistakes with half types, batched products and convolutions.
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cudnn.h>

#include "kit.h"

namespace checks {
namespace {

using Floats = std::vector<float>;

struct Halves {
  const float* from;
  __nv_bfloat16* bf16;
  __half* fp16;
  float* back;
};

__global__ void there_and_back(const __grid_constant__ Halves halves) {
  const unsigned i = threadIdx.x;
  halves.bf16[i] = __float2bfloat16_rn(halves.from[i]);
  halves.fp16[i] = __float2half_rn(halves.from[i]);
  halves.back[3 * i] = __bfloat162float(halves.bf16[i]);
  halves.back[3 * i + 1] = __half2float(halves.fp16[i]);
  halves.back[3 * i + 2] = __uint_as_float(__float_as_uint(rsqrtf(4 << 2 * i)) | 1U << 31);
}

// Ties go to even. The mistake is a value beyond the range of fp16.
bool half_types(bool planted) {
  cudaStream_t stream = new_stream();
  const float large = planted ? 65536 : 32768;
  const Halves halves{upload<float>({259, 2049, large}, stream),
                      upload(std::vector<__nv_bfloat16>(3), stream),
                      upload(std::vector<__half>(3), stream), upload(Floats(9), stream)};
  launch_shared(there_and_back, 1, 3, 0, stream, halves);
  return download(halves.back, 9, stream) ==
         Floats{260, 259, -0.5, 2048, 2048, -0.25, large, large, -0.125};
}

// Two products of a 1 x 1 by a 1 x 2 matrix, whose results interleave. The mistake is an offset
// that makes them overlap.
bool batches(bool planted) {
  cudaStream_t stream = new_stream();
  const auto layout = [](uint64_t columns, int64_t stride, int64_t offset) {
    cublasLtMatrixLayout_t made = nullptr;
    const int32_t count = 2;
    must(cublasLtMatrixLayoutCreate(&made, CUDA_R_32F, 1, columns, stride));
    must(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, 4));
    must(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                          &offset, 8));
    return made;
  };
  cublasLtHandle_t blas = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  must(cublasLtCreate(&blas));
  must(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const float one = 1;
  const auto *a = upload<float>({2, 3}, stream), *shared_b = upload<float>({5, 7}, stream);
  float* d = upload(Floats(5, 100), stream);
  cublasLtMatrixLayout_t d_layout = layout(2, 2, planted ? 2 : 1);
  must(cublasLtMatmul(blas, operation, &one, a, layout(1, 1, 1), shared_b, layout(2, 1, 0), &one, d,
                      d_layout, d, d_layout, nullptr, nullptr, 0, stream));
  return download(d, 5, stream) == Floats{110, 115, 114, 121, 100};
}

enum class Slip { kNone, kMath, kWorkspace, kFreedWorkspace, kShortResult, kLateHandle };

// A graph adds twice the gradient of a 1 x 2 filter, over a row of three pixels, to dx.
template <Slip kSlip>
bool input_gradient(bool planted) {
  const Slip slip = planted ? kSlip : Slip::kNone;
  cudaStream_t stream = new_stream();
  cudnnHandle_t dnn = nullptr;
  cudnnTensorDescriptor_t x_shape = nullptr, y_shape = nullptr;
  cudnnFilterDescriptor_t w_shape = nullptr;
  cudnnConvolutionDescriptor_t window = nullptr;
  must(cudnnCreate(&dnn));
  must(cudnnCreateTensorDescriptor(&x_shape));
  must(cudnnCreateTensorDescriptor(&y_shape));
  must(cudnnCreateFilterDescriptor(&w_shape));
  must(cudnnCreateConvolutionDescriptor(&window));
  must(cudnnSetTensor4dDescriptor(x_shape, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 1, 1, 3));
  must(cudnnSetTensor4dDescriptor(y_shape, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 1, 1, 2));
  must(cudnnSetFilter4dDescriptor(w_shape, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, 1, 1, 1, 2));
  must(cudnnSetConvolution2dDescriptor(window, 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                       CUDNN_DATA_FLOAT));
  if (slip != Slip::kMath) must(cudnnSetConvolutionMathType(window, CUDNN_FMA_MATH));

  constexpr auto kAlgorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  size_t bytes = 0;
  must(cudnnGetConvolutionBackwardDataWorkspaceSize(dnn, w_shape, y_shape, window, x_shape,
                                                    kAlgorithm, &bytes));
  if (slip == Slip::kWorkspace) --bytes;
  char* workspace = upload(std::vector<char>(bytes), stream);
  const float one = 1, two = 2;
  const auto *w = upload<float>({4097, 2}, stream), *dy = upload<float>({1, 10}, stream);
  float* dx = upload(Floats(slip == Slip::kShortResult ? 2 : 3, 0.5), stream);
  cudaGraphExec_t replay = capture(stream, [&] {
    if (slip == Slip::kLateHandle) must(cudnnCreate(&dnn));
    must(cudnnSetStream(dnn, stream));
    must(cudnnConvolutionBackwardData(dnn, &two, w_shape, w, y_shape, dy, window, kAlgorithm,
                                      workspace, bytes, &one, x_shape, dx));
  });
  // The graph needs neither the descriptors nor the scalars.
  must(cudnnDestroyTensorDescriptor(x_shape));
  must(cudnnDestroyConvolutionDescriptor(window));
  if (slip == Slip::kFreedWorkspace) must(cudaFree(workspace));
  must(cudaGraphLaunch(replay, stream));
  return download(dx, 3, stream) == Floats{8194.5, 81944.5, 40.5};
}

}  // namespace

Checks numeric_checks() {
  return {{"half_types", half_types},
          {"batches", batches},
          {"convolution_math", input_gradient<Slip::kMath>},
          {"short_workspace", input_gradient<Slip::kWorkspace>},
          {"freed_workspace", input_gradient<Slip::kFreedWorkspace>},
          {"short_gradient", input_gradient<Slip::kShortResult>},
          {"late_handle", input_gradient<Slip::kLateHandle>}};
}

}  // namespace checks
