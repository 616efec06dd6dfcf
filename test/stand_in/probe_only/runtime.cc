// Runtime calls that the probes make and the product does not.
#include <cuda_runtime.h>

#include <map>
#include <utility>

#include "runtime/capture.h"
#include "runtime/event.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

using namespace stand_in;

namespace {

auto& last_polled = *new std::map<const void*, uint64_t>;

// The first question about pending work leaves it pending. Asking again gets it done.
cudaError_t poll(const void* about, const Mark& mark) {
  if (mark.reached()) return cudaSuccess;
  const bool again = std::exchange(last_polled[about], mark.position) == mark.position;
  return again && advance(mark) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] {
    *device = current_device();
    return cudaSuccess;
  });
}

cudaError_t cudaPeekAtLastError() {
  return last_error();
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([] {
    if (const cudaError_t status = forbid_during_capture()) return status;
    finish(unfinished(current_device()));
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (stream->capture) return refuse(*stream, cudaErrorStreamCaptureUnsupported);
    if (const cudaError_t status = forbid_during_capture()) return status;
    return poll(stream.get(), end_of(stream));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  return cudaEventCreateWithFlags(handle, cudaEventDefault);
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return runtime_call([&] {
    const auto event = event_of(handle);
    if (const cudaError_t status = forbid_inquiry(*event)) return status;
    return poll(event.get(), event->mark);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  return runtime_call([&] {
    for (const auto& event : {event_of(first), event_of(second)}) {
      if (!event->timed) return cudaErrorInvalidResourceHandle;
      if (!event->mark.reached()) return cudaErrorNotReady;
    }
    *milliseconds = 0;
    return cudaSuccess;
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, nullptr)) return status;
  const auto on_device = [](const void* address) {
    const Allocation* allocation = allocation_at(address);
    return allocation != nullptr && !allocation->pinned;
  };
  return runtime_call([&] {
    if (!on_device(to) || !on_device(from)) finish({end_of(stream_of(nullptr))});
    return cudaSuccess;
  });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

// The rest do nothing, and the lines about them are not compared.

cudaError_t cudaMallocAsync(void** pointer, size_t /*bytes*/, cudaStream_t /*stream*/) {
  *pointer = nullptr;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* /*pointer*/, cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*what*/,
                                 int /*value*/) {
  return cudaErrorNotSupported;
}
