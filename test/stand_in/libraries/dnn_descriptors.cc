#include "libraries/dnn_descriptors.h"

#include <algorithm>

#include "libraries/numbers.h"
#include "runtime/capture.h"
#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

auto& dnn_contexts = *new Handles<cudnnHandle_t, DnnContext>("cuDNN handle");
auto& dnn_tensors = *new Handles<cudnnTensorDescriptor_t, Images>("tensor descriptor");
auto& dnn_filters = *new Handles<cudnnFilterDescriptor_t, Images>("filter descriptor");
auto& dnn_windows = *new Handles<cudnnConvolutionDescriptor_t, Window>("convolution descriptor");

template <class Handle, class Object>
cudnnStatus_t dnn_create(Handles<Handle, Object>& table, Handle* handle, const Object& object) {
  const Turn turn;
  *handle = table.add(std::make_shared<Object>(object));
  return CUDNN_STATUS_SUCCESS;
}

template <class Handle, class Object>
cudnnStatus_t dnn_destroy(Handles<Handle, Object>& table, Handle handle) {
  const Turn turn;
  if (handle != nullptr) table.take(handle);
  return CUDNN_STATUS_SUCCESS;
}

template <class Handle>
cudnnStatus_t set_images(Handle handle, cudnnDataType_t type, cudnnTensorFormat_t format, int n,
                         int c, int h, int w) {
  const Turn turn;
  Images& images = images_of(handle);
  if (std::min({n, c, h, w}) < 1) return CUDNN_STATUS_BAD_PARAM;
  const bool half = type == CUDNN_DATA_HALF, bfloat = type == CUDNN_DATA_BFLOAT16;
  if ((type != CUDNN_DATA_FLOAT && !half && !bfloat) ||
      (format != CUDNN_TENSOR_NCHW && format != CUDNN_TENSOR_NHWC) ||
      static_cast<double>(n) * c * h * w > INT32_MAX) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  images = {half ? CUDA_R_16F : bfloat ? CUDA_R_16BF : CUDA_R_32F, format, n, c, h, w};
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t Images::bytes() const {
  return count() * width_of(type);
}

DnnContext& context_of(cudnnHandle_t handle) {
  return *dnn_contexts.at(handle);
}

Images& images_of(cudnnTensorDescriptor_t handle) {
  return *dnn_tensors.at(handle);
}

Images& images_of(cudnnFilterDescriptor_t handle) {
  return *dnn_filters.at(handle);
}

Window& window_of(cudnnConvolutionDescriptor_t handle) {
  return *dnn_windows.at(handle);
}

}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (const cudaError_t status = runtime_call(forbid_during_capture)) {
    if (status == cudaErrorStreamCaptureUnsupported) complain("cudnnCreate during a capture");
    return CUDNN_STATUS_NOT_INITIALIZED;
  }
  return dnn_create(dnn_contexts, handle, {current_device()});
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_destroy(dnn_contexts, handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  const Turn turn;
  context_of(handle).stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* handle) {
  return dnn_create(dnn_tensors, handle, {});
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) {
  return dnn_destroy(dnn_tensors, handle);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t handle, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return set_images(handle, type, format, n, c, h, w);
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* handle) {
  return dnn_create(dnn_filters, handle, {});
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) {
  return dnn_destroy(dnn_filters, handle);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return set_images(handle, type, format, k, c, h, w);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* handle) {
  return dnn_create(dnn_windows, handle, {});
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t handle) {
  return dnn_destroy(dnn_windows, handle);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t handle, int padding_h,
                                              int padding_w, int stride_h, int stride_w,
                                              int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  const Turn turn;
  Window& window = window_of(handle);
  if (std::min(padding_h, padding_w) < 0 ||
      std::min({stride_h, stride_w, dilation_h, dilation_w}) < 1 ||
      compute == CUDNN_DATA_BFLOAT16) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  window.down = {padding_h, stride_h, dilation_h};
  window.across = {padding_w, stride_w, dilation_w};
  window.flips = mode == CUDNN_CONVOLUTION;
  window.compute = compute;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
  const Turn turn;
  Window& window = window_of(handle);
  if (groups < 1) return CUDNN_STATUS_BAD_PARAM;
  window.groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t math) {
  const Turn turn;
  window_of(handle).math = math;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
#define NAME(name) \
  if (status == (name)) return #name
  NAME(CUDNN_STATUS_SUCCESS);
  NAME(CUDNN_STATUS_NOT_INITIALIZED);
  NAME(CUDNN_STATUS_BAD_PARAM);
  NAME(CUDNN_STATUS_NOT_SUPPORTED);
  NAME(CUDNN_STATUS_EXECUTION_FAILED);
#undef NAME
  return "CUDNN_UNKNOWN_STATUS";
}
