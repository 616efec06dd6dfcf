// The runtime's calls that copy and fill.
#include <cuda_runtime.h>

#include <cstring>
#include <vector>

#include "runtime/capture.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

namespace stand_in {
namespace {

// A larger copy from pageable memory has to wait for its stream.
constexpr size_t kStagingBytes = 64 << 10;

enum class Side { kInvalid, kPageable, kPinned, kDevice };

Side side_of(const void* start, size_t bytes) {
  if (start == nullptr) return Side::kInvalid;
  if (!is_reserved(start)) return Side::kPageable;
  const Allocation* allocation = allocation_of(start, bytes);
  if (allocation == nullptr) return Side::kInvalid;
  return allocation->pinned ? Side::kPinned : Side::kDevice;
}

bool fits(cudaMemcpyKind kind, Side to, Side from) {
  if (to == Side::kInvalid || from == Side::kInvalid) return false;
  if (kind == cudaMemcpyDefault) return true;
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  return to_device == (to == Side::kDevice) && from_device == (from == Side::kDevice);
}

void copy_now(void* to, const void* from, size_t bytes) {
  if (expose(to, bytes) && expose(from, bytes)) std::memmove(to, from, bytes);
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  return runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (bytes == 0) return cudaSuccess;
    const Side target = side_of(to, bytes);
    const Side source = side_of(from, bytes);
    if (!fits(kind, target, source)) return refuse(*stream, cudaErrorInvalidValue);
    if (to != from && overlap(to, bytes, from, bytes)) die("a copy's source and target overlap");

    const bool captured = stream->capture != nullptr;
    if (!captured && source == Side::kPageable && target == Side::kDevice) {
      if (bytes > kStagingBytes) finish({end_of(stream)});
      const auto* first = static_cast<const char*>(from);
      return submit(stream, [to, staged = std::vector(first, first + bytes)] {
        copy_now(to, staged.data(), staged.size());
      });
    }
    const cudaError_t status = submit(stream, [=] { copy_now(to, from, bytes); });
    if (!captured && (source == Side::kPageable || target == Side::kPageable)) {
      finish({end_of(stream)});
    }
    return status;
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) {
  return runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (bytes == 0) return cudaSuccess;
    if (!is_reachable(to, bytes, stream->device)) return refuse(*stream, cudaErrorInvalidValue);
    return submit(stream, [=] {
      if (expose(to, bytes)) std::memset(to, value, bytes);
    });
  });
}
