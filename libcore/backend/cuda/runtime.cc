#include "backend/cuda/runtime.h"

#include "base/error.h"

namespace flotilla::backend::cuda {
namespace {

double mebibytes(size_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Left there, it would be blamed on the next launch.
  throw Error("the GPU failed to {}: {} ({})", action, cudaGetErrorString(status),
              cudaGetErrorName(status));
}

void refuse(const std::string& message) {
  throw InputError("{}", message);
}

void select(int card) {
  thread_local int selected = -1;
  if (selected != card) check(cudaSetDevice(card), "start");
  selected = card;
}

std::shared_ptr<void> allocate(int card, size_t bytes, Side side, std::string_view what) {
  select(card);
  void* memory = nullptr;
  const cudaError_t status = side == Side::kHost
                                 ? cudaHostAlloc(&memory, bytes, cudaHostAllocDefault)
                                 : cudaMalloc(&memory, bytes);
  if (status != cudaErrorMemoryAllocation) {
    check(status, "allocate");
    return own(memory, side == Side::kHost ? cudaFreeHost : cudaFree);
  }
  cudaGetLastError();
  if (side == Side::kHost) {
    throw Error(
        "the host cannot pin {:.1f} MiB for {}; free some memory, or lower trainer.batch_size",
        mebibytes(bytes), what);
  }
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its memory");
  throw InputError(
      "the GPU has no room for {}: that needs {:.1f} MiB, and {:.1f} of {:.0f} MiB are free; stop "
      "what else uses it, lower trainer.batch_size, or if the tables are on it set "
      "trainer.host_tables",
      what, mebibytes(bytes), mebibytes(free), mebibytes(total));
}

}  // namespace flotilla::backend::cuda
