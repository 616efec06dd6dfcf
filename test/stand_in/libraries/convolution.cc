// cuDNN's three passes of a convolution, and what they refuse.
#include <cudnn.h>

#include <cstring>

#include "libraries/convolve.h"
#include "libraries/numbers.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

namespace stand_in {
namespace {

constexpr uintptr_t kDnnWorkspaceAlignment = 16;

struct PassDescriptors {
  cudnnHandle_t handle;
  Role written;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnTensorDescriptor_t y;
  cudnnConvolutionDescriptor_t window;
  int algorithm;

  Convolution look_up() const {
    return {written, {images_of(x), images_of(w), images_of(y)}, window_of(window), algorithm};
  }
};

cudnnStatus_t refuse_pass(cudnnStatus_t status, const std::string& why) {
  complain("cuDNN convolution: " + why);
  return status;
}

int64_t outputs_along(const Sweep& sweep, int64_t inputs, int64_t taps) {
  const int64_t room = inputs + 2 * sweep.padding - (taps - 1) * sweep.dilation - 1;
  return room < 0 ? 0 : room / sweep.stride + 1;
}

cudnnStatus_t check_shapes(const Convolution& convolution) {
  const auto& [x, w, y] = convolution.tensors;
  const Window& window = convolution.window;
  if (x.count() == 0 || w.count() == 0 || y.count() == 0 || window.down.stride == 0) {
    return refuse_pass(CUDNN_STATUS_BAD_PARAM, "a descriptor is not set");
  }
  if (x.c != w.c * window.groups || w.n % window.groups != 0) {
    return refuse_pass(
        CUDNN_STATUS_BAD_PARAM,
        fmt::format("{} filters of {} channels do not cover {} channels in {} groups", w.n, w.c,
                    x.c, window.groups));
  }
  const int64_t rows = outputs_along(window.down, x.h, w.h);
  const int64_t columns = outputs_along(window.across, x.w, w.w);
  if (y.n != x.n || y.c != w.n || y.h != rows || y.w != columns) {
    return refuse_pass(CUDNN_STATUS_BAD_PARAM,
                       fmt::format("the output's N, C, H and W must be {}, {}, {} and {}", x.n, w.n,
                                   rows, columns));
  }
  if (w.type != x.type || y.type != x.type || w.format != x.format || y.format != x.format) {
    return refuse_pass(CUDNN_STATUS_NOT_SUPPORTED, "the tensors differ in type or format");
  }
  if (window.compute != CUDNN_DATA_FLOAT || convolution.algorithm > 1) {
    return refuse_pass(CUDNN_STATUS_NOT_SUPPORTED,
                       "only float compute and algorithms 0 and 1 are implemented");
  }
  return CUDNN_STATUS_SUCCESS;
}

// Between 256 bytes and 64 KB. cuDNN picks a kernel for each pass and shape, so the size for one
// says nothing about that for another, even a smaller one.
size_t workspace_for(const Convolution& convolution) {
  uint64_t hash = convolution.written;
  for (const Images& images : convolution.tensors) {
    hash = (hash + images.bytes()) * 0x9E3779B97F4A7C15;
  }
  return 256 * (1 + (hash >> 56));
}

cudnnStatus_t check_memory(const Convolution& convolution, const ConvolutionOperands& operands,
                           const void* workspace, size_t workspace_bytes) {
  const size_t needed = workspace_for(convolution);
  if (workspace_bytes < needed ||
      reinterpret_cast<uintptr_t>(workspace) % kDnnWorkspaceAlignment != 0 ||
      !is_reachable(workspace, workspace_bytes, current_device())) {
    return refuse_pass(CUDNN_STATUS_BAD_PARAM,
                       fmt::format("it needs an aligned workspace of {} bytes", needed));
  }
  const size_t result_bytes = convolution.tensors[convolution.written].bytes();
  for (const Role role : {kInput, kFilter, kOutput}) {
    const void* data = operands.data[role];
    const size_t bytes = convolution.tensors[role].bytes();
    const auto wrong = [&](const char* how) {
      return refuse_pass(
          CUDNN_STATUS_BAD_PARAM,
          fmt::format("the {} bytes of {}{} {}", bytes,
                      role == convolution.written && role != kOutput ? "d" : "", "xwy"[role], how));
    };
    if (!is_reachable(data, bytes, current_device())) {
      return wrong("are not in one allocation on this device");
    }
    if ((reinterpret_cast<uintptr_t>(data) & (width_of(convolution.tensors[role].type) - 1)) != 0) {
      return wrong("are misaligned");
    }
    if (overlap(data, bytes, workspace, workspace_bytes)) return wrong("overlap the workspace");
    if (role != convolution.written && overlap(data, bytes, operands.result, result_bytes)) {
      return wrong("overlap the result");
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure_pass(const PassDescriptors& descriptors, size_t* bytes) {
  const Turn turn;
  context_of(descriptors.handle);
  const Convolution convolution = descriptors.look_up();
  if (const cudnnStatus_t status = check_shapes(convolution)) return status;
  *bytes = workspace_for(convolution);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t submit_pass(const PassDescriptors& descriptors, const void* alpha, const void* beta,
                          const std::array<const void*, 3>& data, void* result, void* workspace,
                          size_t workspace_bytes) {
  const Turn turn;
  const DnnContext context = context_of(descriptors.handle);
  if (standing_error() != cudaSuccess) return CUDNN_STATUS_EXECUTION_FAILED;
  if (context.device != current_device()) {
    return refuse_pass(CUDNN_STATUS_BAD_PARAM, "the handle belongs to another device");
  }
  const Convolution convolution = descriptors.look_up();
  const ConvolutionOperands operands{*static_cast<const float*>(alpha),
                                     *static_cast<const float*>(beta), data, result};
  if (const cudnnStatus_t status = check_shapes(convolution)) return status;
  if (const auto status = check_memory(convolution, operands, workspace, workspace_bytes)) {
    return status;
  }
  const auto work = [=] {
    for (const Role role : {kInput, kFilter, kOutput}) {
      if (!expose(operands.data[role], convolution.tensors[role].bytes())) return;
    }
    if (!expose(workspace, workspace_bytes)) return;
    // Whatever was kept there is lost.
    std::memset(workspace, 0xFF, workspace_for(convolution));
    convolve(convolution, operands);
  };
  return submit_kernel(stream_of(context.stream), work) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return measure_pass({handle, kOutput, x, w, y, window, algorithm}, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return measure_pass({handle, kInput, dx, w, dy, window, algorithm}, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t window, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return measure_pass({handle, kFilter, x, dw, dy, window, algorithm}, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_shape, const void* x,
                                      cudnnFilterDescriptor_t w_shape, const void* w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_shape, void* y) {
  return submit_pass({handle, kOutput, x_shape, w_shape, y_shape, window, algorithm}, alpha, beta,
                     {x, w, y}, y, workspace, workspace_bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w_shape, const void* w,
                                           cudnnTensorDescriptor_t y_shape, const void* dy,
                                           cudnnConvolutionDescriptor_t window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t workspace_bytes, const void* beta,
                                           cudnnTensorDescriptor_t x_shape, void* dx) {
  return submit_pass({handle, kInput, x_shape, w_shape, y_shape, window, algorithm}, alpha, beta,
                     {dx, w, dy}, dx, workspace, workspace_bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_shape, const void* x,
    cudnnTensorDescriptor_t y_shape, const void* dy, cudnnConvolutionDescriptor_t window,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t workspace_bytes,
    const void* beta, cudnnFilterDescriptor_t w_shape, void* dw) {
  return submit_pass({handle, kFilter, x_shape, w_shape, y_shape, window, algorithm}, alpha, beta,
                     {x, dw, dy}, dw, workspace, workspace_bytes);
}
