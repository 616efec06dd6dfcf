// The runtime's calls that allocate and free.
#include <cuda_runtime.h>

#include "runtime/capture.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

namespace stand_in {
namespace {

cudaError_t allocate_call(void** pointer, size_t bytes, bool pinned) {
  return runtime_call([&] {
    if (const cudaError_t status = forbid_during_capture()) return status;
    *pointer = bytes == 0 ? nullptr : allocate(bytes, pinned);
    return bytes == 0 || *pointer != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t free_call(void* pointer, bool pinned) {
  const auto find = [&]() -> const Allocation* {
    const Allocation* found = allocation_at(pointer);
    return found && found->start == pointer && found->pinned == pinned ? found : nullptr;
  };
  return runtime_call([&] {
    if (pointer == nullptr) return cudaSuccess;
    if (const cudaError_t status = forbid_during_capture()) return status;
    if (const Allocation* allocation = find()) finish(unfinished(allocation->device));
    // Other threads may have run meanwhile.
    const Allocation* allocation = find();
    if (allocation == nullptr) return cudaErrorInvalidValue;
    release(*allocation);
    return cudaSuccess;
  });
}

}  // namespace
}  // namespace stand_in

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return stand_in::allocate_call(pointer, bytes, false);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return stand_in::allocate_call(pointer, bytes, true);
}

cudaError_t cudaFree(void* pointer) {
  return stand_in::free_call(pointer, false);
}

cudaError_t cudaFreeHost(void* pointer) {
  return stand_in::free_call(pointer, true);
}
