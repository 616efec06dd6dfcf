// What the stand-in's own checks share.
#pragma once

#include <stand_in.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace checks {

// Whether its result is right. With `planted` it makes its mistake.
using Check = bool (*)(bool planted);
using Checks = std::map<std::string, Check>;

Checks kernel_checks();
Checks nccl_checks();
Checks numeric_checks();

constexpr int kCount = 1000;
constexpr size_t kBytes = kCount * sizeof(float);

// Success is 0 in every library.
inline void must(int status, int line = __builtin_LINE()) {
  if (status == 0) return;
  std::fprintf(stderr, "the call on line %d gave %d\n", line, status);
  std::_Exit(1);
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& body) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  body();
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiate(&replay, graph));
  must(cudaGraphDestroy(graph));
  return replay;
}

template <class T>
T* upload(const std::vector<T>& values, cudaStream_t stream) {
  T* data = nullptr;
  must(cudaMalloc(&data, values.size() * sizeof(T)));
  must(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault, stream));
  must(cudaStreamSynchronize(stream));
  return data;
}

inline float* filled(float value, cudaStream_t stream) {
  return upload(std::vector(kCount, value), stream);
}

template <class T>
std::vector<T> download(const T* data, size_t count, cudaStream_t stream) {
  std::vector<T> values(count);
  must(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDefault, stream));
  return values;
}

inline bool holds(const float* data, float value, cudaStream_t stream) {
  return download(data, kCount, stream) == std::vector(kCount, value);
}

}  // namespace checks
