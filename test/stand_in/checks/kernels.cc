// Mistakes with streams, memory and kernels.
#include <cublasLt.h>

#include <cub/device/device_radix_sort.cuh>

#include "kit.h"

namespace checks {
namespace {

constexpr unsigned kThreads = 256;

struct Operands {
  int count;
  const float* from;
  float* to;
};

__global__ void add(Operands operands) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < operands.count;
       i += gridDim.x * blockDim.x) {
    operands.to[i] += operands.from[i];
  }
}

template <bool kBarriers>
__global__ void sum(const float* from, float* total) {
  __shared__ float partial[kThreads];  // NOLINT(modernize-avoid-c-arrays): as in real kernels.
  partial[threadIdx.x] = from[threadIdx.x];
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    if (kBarriers) __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *total = partial[0];
}

__global__ void count_threads(bool clear, unsigned* total) {
  __shared__ unsigned seen;
  if (clear && threadIdx.x == 0) seen = 0;
  __syncthreads();
  atomicAdd(&seen, 1U);
  __syncthreads();
  if (threadIdx.x == 0) *total = seen;
}

__global__ void add_through(float* const* table, int count) {
  add({count, table[0], table[1]});
}

void start_add(const float* from, float* to, cudaStream_t stream, int count = kCount) {
  launch_shared(add, 3, kThreads, 0, stream, Operands{count, from, to});
  must(cudaGetLastError());
}

void follow(cudaStream_t waiter, cudaStream_t producer) {
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  must(cudaEventRecord(event, producer));
  must(cudaStreamWaitEvent(waiter, event));
  must(cudaEventDestroy(event));
}

bool stream_wait(bool planted) {
  cudaStream_t stream = new_stream(), side = new_stream();
  float *ones = filled(1, stream), *input = filled(0, stream), *total = filled(0, stream);
  start_add(ones, input, side);
  if (!planted) follow(stream, side);
  start_add(input, total, stream);
  return holds(total, 1, stream);
}

// The producer does not wait for the last reader of its buffer.
bool overwrite(bool planted) {
  cudaStream_t stream = new_stream(), side = new_stream();
  float *ones = filled(1, stream), *input = filled(0, stream), *total = filled(0, stream);
  for (int step = 1; step <= 20; ++step) {
    if (!planted) follow(side, stream);
    start_add(ones, input, side);
    follow(stream, side);
    start_add(input, total, stream);
    if (step % 2 == 0) must(cudaStreamSynchronize(stream));
  }
  return holds(total, 210, stream);
}

bool wait_in_graph(bool planted) {
  cudaStream_t stream = new_stream(), side = new_stream();
  float *ones = filled(1, stream), *input = filled(0, stream), *total = filled(0, stream);
  cudaGraphExec_t replay = capture(stream, [&] {
    follow(side, stream);
    start_add(ones, input, side);
    if (!planted) follow(stream, side);
    start_add(input, total, stream);
    follow(stream, side);
  });
  for (int step = 0; step < 10; ++step) {
    must(cudaGraphLaunch(replay, stream));
    must(cudaStreamSynchronize(stream));
  }
  return holds(total, 55, stream);
}

bool barrier(bool planted) {
  cudaStream_t stream = new_stream();
  float *ones = filled(1, stream), *total = filled(0, stream);
  launch_shared(planted ? sum<false> : sum<true>, 1, kThreads, 0, stream, ones, total);
  return download(total, 1, stream)[0] == kThreads;
}

bool unset_shared(bool planted) {
  cudaStream_t stream = new_stream();
  auto* total = upload<unsigned>({0}, stream);
  launch_shared(count_threads, 2, kThreads, 0, stream, !planted, total);
  return download(total, 1, stream)[0] == kThreads;
}

bool past_the_end(bool planted) {
  cudaStream_t stream = new_stream();
  float *ones = upload(std::vector(kCount + 1, 1.0F), stream), *total = filled(0, stream);
  launch_shared(add_through, 1, kThreads, 0, stream, upload<float*>({ones, total}, stream),
                kCount + (planted ? 100 : 0));
  return holds(total, 1, stream);
}

bool one_past_the_end(bool planted) {
  cudaStream_t stream = new_stream();
  float* data = filled(0, stream);
  launch_shared(sum<true>, 1, kThreads, 0, stream, data, data + kCount - (planted ? 0 : 1));
  return holds(data, 0, stream);
}

bool host_pointer(bool planted) {
  cudaStream_t stream = new_stream();
  const std::vector<float> ones(kCount, 1);
  float* total = filled(0, stream);
  start_add(planted ? ones.data() : upload(ones, stream), total, stream);
  return holds(total, 1, stream);
}

bool pinned_reuse(bool planted) {
  cudaStream_t stream = new_stream();
  float *pinned = nullptr, *data = filled(0, stream);
  must(cudaHostAlloc(&pinned, kBytes, cudaHostAllocDefault));
  std::fill_n(pinned, kCount, 1.0F);
  must(cudaMemcpyAsync(data, pinned, kBytes, cudaMemcpyDefault, stream));
  if (!planted) must(cudaStreamSynchronize(stream));
  std::fill_n(pinned, kCount, 2.0F);
  return holds(data, 1, stream);
}

bool freed_under_graph(bool planted) {
  cudaStream_t stream = new_stream();
  float *ones = filled(1, stream), *total = filled(0, stream);
  cudaGraphExec_t replay = capture(stream, [&] { start_add(ones, total, stream); });
  if (planted) must(cudaFree(ones));
  must(cudaGraphLaunch(replay, stream));
  return holds(total, 1, stream);
}

bool other_device(bool planted) {
  must(cudaSetDevice(planted ? 0 : 1));
  float* ones = filled(1, new_stream());
  must(cudaSetDevice(1));
  cudaStream_t stream = new_stream();
  float* total = filled(0, stream);
  start_add(ones, total, stream);
  return holds(total, 1, stream);
}

// Both libraries run in a graph. The mistake is a result that is too short for the product.
bool libraries(bool planted) {
  cudaStream_t stream = new_stream();
  cublasLtHandle_t blas = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t layout = nullptr;
  must(cublasLtCreate(&blas));
  must(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
  must(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, 2));
  const float one = 1, zero = 0;
  auto* factor = upload<float>({1 + 1.0F / 4096, 2, 3, 4}, stream);
  float* square = upload(std::vector<float>(planted ? 3 : 4), stream);
  const auto* keys = upload<uint32_t>({0x11, 0x02, 0x01, 0x10}, stream);
  auto* sorted = upload(std::vector<uint32_t>(8), stream);
  cudaGraphExec_t replay = capture(stream, [&] {
    must(cublasLtMatmul(blas, operation, &one, factor, layout, factor, layout, &zero, square,
                        layout, square, layout, nullptr, nullptr, 0, stream));
    size_t bytes = 1;
    must(cub::DeviceRadixSort::SortPairs(factor, bytes, keys, sorted, keys, sorted + 4, 4, 0, 4,
                                         stream));
  });
  must(cudaGraphLaunch(replay, stream));
  return download(square, 4, stream) == std::vector<float>{7, 10, 15, 22} &&
         download(sorted + 4, 4, stream) == std::vector<uint32_t>{0x10, 0x11, 0x01, 0x02};
}

}  // namespace

Checks kernel_checks() {
  return {{"stream_wait", stream_wait},           {"overwrite", overwrite},
          {"wait_in_graph", wait_in_graph},       {"barrier", barrier},
          {"unset_shared", unset_shared},         {"past_the_end", past_the_end},
          {"one_past_the_end", one_past_the_end}, {"host_pointer", host_pointer},
          {"pinned_reuse", pinned_reuse},         {"freed_under_graph", freed_under_graph},
          {"other_device", other_device},         {"libraries", libraries}};
}

}  // namespace checks
