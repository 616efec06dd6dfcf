// What cuDNN's handles stand for.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>

namespace stand_in {

struct DnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

// A packed tensor, or a filter, whose `n` counts the outputs. It is empty until it is set.
struct Images {
  cudaDataType type = CUDA_R_32F;
  cudnnTensorFormat_t format = CUDNN_TENSOR_NCHW;
  int64_t n = 0, c = 0, h = 0, w = 0;

  size_t count() const { return n * c * h * w; }
  size_t bytes() const;
};

// How a filter moves along the rows or the columns. The stride is zero until it is set.
struct Sweep {
  int64_t padding = 0, stride = 0, dilation = 1;
};

struct Window {
  Sweep down, across;
  bool flips = false;
  cudnnDataType_t compute = CUDNN_DATA_FLOAT;
  int64_t groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

DnnContext& context_of(cudnnHandle_t handle);
Images& images_of(cudnnTensorDescriptor_t handle);
Images& images_of(cudnnFilterDescriptor_t handle);
Window& window_of(cudnnConvolutionDescriptor_t handle);

}  // namespace stand_in
