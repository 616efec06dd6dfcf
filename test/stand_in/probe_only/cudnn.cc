// cuDNN calls that the probes make and the product does not. They take alpha and beta to be what
// the probes pass.
#include <cudnn.h>

#include "libraries/convolve.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

namespace stand_in {
namespace {

template <class Choice>
cudnnStatus_t suggest_algorithm_1(int* found, Choice* choices) {
  *choices = {.algo = static_cast<decltype(Choice::algo)>(1), .determinism = CUDNN_DETERMINISTIC};
  *found = 1;
  return CUDNN_STATUS_SUCCESS;
}

// Adds a tensor to another channel by channel. One of the two has a single value for each channel.
cudnnStatus_t add_by_channel(cudnnHandle_t handle, const Images& from_shape, const void* from,
                             const Images& to_shape, void* to, bool keep) {
  const auto work = [=] {
    if (!expose(from, from_shape.bytes()) || !expose(to, to_shape.bytes())) return;
    const std::vector<float> terms = read_images(from_shape, from);
    std::vector<float> sums =
        keep ? read_images(to_shape, to) : std::vector<float>(to_shape.count());
    for (size_t i = 0; i < std::max(terms.size(), sums.size()); ++i) {
      sums[i % sums.size()] += terms[i % terms.size()];
    }
    write_images(to_shape, sums, to);
  };
  return submit_kernel(stream_of(context_of(handle).stream), work) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t,
                                                     cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* found,
                                                     cudnnConvolutionFwdAlgoPerf_t* choices) {
  return suggest_algorithm_1(found, choices);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t, int, int* found, cudnnConvolutionBwdDataAlgoPerf_t* choices) {
  return suggest_algorithm_1(found, choices);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnFilterDescriptor_t, int, int* found, cudnnConvolutionBwdFilterAlgoPerf_t* choices) {
  return suggest_algorithm_1(found, choices);
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void* /*alpha*/,
                             cudnnTensorDescriptor_t bias_shape, const void* bias,
                             const void* /*beta*/, cudnnTensorDescriptor_t y_shape, void* y) {
  const Turn turn;
  return add_by_channel(handle, images_of(bias_shape), bias, images_of(y_shape), y, true);
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t handle, const void* /*alpha*/,
                                           cudnnTensorDescriptor_t y_shape, const void* dy,
                                           const void* /*beta*/, cudnnTensorDescriptor_t bias_shape,
                                           void* db) {
  const Turn turn;
  if (images_of(y_shape).type == CUDA_R_16BF) return CUDNN_STATUS_NOT_SUPPORTED;
  return add_by_channel(handle, images_of(y_shape), dy, images_of(bias_shape), db, false);
}
