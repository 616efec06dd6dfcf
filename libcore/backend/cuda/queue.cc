// A stream's memory, marks and recordings.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cuda/device.h"

namespace flotilla::backend::cuda {
namespace {

cudaEvent_t event_of(const Mark& mark) {
  return static_cast<cudaEvent_t>(mark.event.get());
}

// In thread-local mode, so that another thread's allocation does not spoil it.
std::shared_ptr<void> capture(cudaStream_t stream, const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "record a step");
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "record a step");
  const auto owned = own(graph, cudaGraphDestroy);
  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiate(&runnable, graph, 0), "prepare a recorded step");
  return own(runnable, cudaGraphExecDestroy);
}

}  // namespace

CudaDevice::CudaDevice(int card, bool tf32, bool urgent) : card_(card), tf32_(tf32) {
  select(card);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, card), "describe itself");
  most_blocks_ = 8 * static_cast<unsigned>(properties.multiProcessorCount);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? -1 : 0),
        "make a stream");
  stream_ = own(stream, cudaStreamDestroy);
}

std::unique_ptr<Device> CudaDevice::make_queue() const {
  return std::make_unique<CudaDevice>(card_, tf32_, true);
}

cudaStream_t CudaDevice::stream() const {
  select(card_);
  return stream_.get();
}

std::shared_ptr<void> CudaDevice::allocate(size_t bytes, Side side, std::string_view what) const {
  if (bytes == 0) return nullptr;
  std::shared_ptr<void> memory = cuda::allocate(card_, bytes, side, what);
  if (side == Side::kHost) {
    std::memset(memory.get(), 0, bytes);
  } else {
    check(cudaMemsetAsync(memory.get(), 0, bytes, stream()), "clear memory");
    finish();  // Another stream may be the first to use it.
  }
  return memory;
}

void* CudaDevice::scratch_bytes(Scratch which, size_t bytes) const {
  std::vector<Array<std::byte>>& sizes = scratch_.at(static_cast<size_t>(which));
  const size_t capacity = sizes.empty() ? 0 : sizes.back().capacity();
  if (sizes.empty() || capacity < bytes) {
    sizes.emplace_back(*this, std::max(bytes, 2 * capacity), "a kernel's working space");
  }
  return sizes.back().data();
}

const void* CudaDevice::constant_bytes(std::span<const std::byte> bytes) const {
  Array<std::byte>& copy = constants_[{bytes.begin(), bytes.end()}];
  if (copy.data() == nullptr) {
    copy.reserve(*this, bytes.size(), "a kernel's settings");
    transfer(copy.data(), bytes.data(), bytes.size());
  }
  return copy.data();
}

void CudaDevice::transfer(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copy");
}

void CudaDevice::set(Mark& mark) const {
  cudaStream_t own_stream = stream();
  if (!mark.event) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    mark.event = own(event, cudaEventDestroy);
  }
  check(cudaEventRecord(event_of(mark), own_stream), "record an event");
}

void CudaDevice::follow(const Mark& mark) const {
  if (mark.event) check(cudaStreamWaitEvent(stream(), event_of(mark), 0), "order its streams");
}

void CudaDevice::wait(const Mark& mark) const {
  if (mark.event) check(cudaEventSynchronize(event_of(mark)), "compute");
}

void CudaDevice::finish() const {
  check(cudaStreamSynchronize(stream()), "compute");
}

void CudaDevice::replay(Recording& recording, const std::function<void()>& work) const {
  if (!std::exchange(recording.rehearsed, true)) return work();
  if (!recording.graph) recording.graph = capture(stream(), work);
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(recording.graph.get()), stream()),
        "replay a step");
}

}  // namespace flotilla::backend::cuda
