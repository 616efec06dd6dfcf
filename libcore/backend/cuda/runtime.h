// The CUDA runtime's errors, cards and memory.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <string>
#include <string_view>

#include "backend/queue.h"

namespace flotilla::backend::cuda {

// Throws Error unless the status is success.
void check(cudaError_t status, const char* action);

// Throws InputError. It is for `.cu` files, since nvcc cannot compile our format strings.
[[noreturn]] void refuse(const std::string& message);

// Makes `card` the calling thread's.
void select(int card);

// Not zeroed. If there is no room it throws an InputError with `what` and the sizes.
std::shared_ptr<void> allocate(int card, size_t bytes, Side side, std::string_view what);

// Owns what `destroy` gives back. By then nothing can be done about an error.
template <class T, class Status>
std::shared_ptr<T> own(T* handle, Status (*destroy)(T*)) {
  return {handle, destroy};
}

}  // namespace flotilla::backend::cuda
