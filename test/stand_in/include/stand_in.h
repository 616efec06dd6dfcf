// What nvcc gives a .cu file, for g++: launches, thread indexes, barriers, atomics and intrinsics.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

// Blocks run in turn, so one variable serves them all. Thread-local ones lie together, where they
// can be poisoned. Plain static ones are those around which ASan sees an overrun.
#undef __shared__
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static thread_local
#endif
#define __launch_bounds__(...)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

void __syncthreads(int line = __builtin_LINE());

// A thread gives way only at a barrier, so these need no locking.
inline int atomicAdd(int* at, int value) {
  return std::exchange(*at, *at + value);
}
inline unsigned atomicAdd(unsigned* at, unsigned value) {
  return std::exchange(*at, *at + value);
}
inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, *at + value);
}
inline float atomicAdd(float* at, float value) {
  return std::exchange(*at, *at + value);
}
inline unsigned atomicOr(unsigned* at, unsigned value) {
  return std::exchange(*at, *at | value);
}
inline unsigned atomicExch(unsigned* at, unsigned value) {
  return std::exchange(*at, value);
}
inline unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected,
                                    unsigned long long value) {
  return *at == expected ? std::exchange(*at, value) : *at;
}

inline float rsqrtf(float value) noexcept {
  return static_cast<float>(1 / std::sqrt(static_cast<double>(value)));
}
inline unsigned __float_as_uint(float value) {
  return std::bit_cast<unsigned>(value);
}
inline float __uint_as_float(unsigned bits) {
  return std::bit_cast<float>(bits);
}

namespace stand_in {

// Eight bytes of a kernel's arguments that are, or may be, a pointer.
struct Word {
  uintptr_t value;
  size_t argument;
  size_t alignment;  // What its type demands. Zero inside a struct, where the type is unknown.
};

struct Launch {
  uintptr_t kernel;
  const char* signature;  // Mangled.
  dim3 grid, block;
  size_t shared_bytes;
  char* (*thread_local_data)();  // An address among the kernel's __shared__ variables.
  std::function<void()> run_thread;
  std::vector<Word> words;
};

void launch(Launch launch, cudaStream_t stream);

[[gnu::visibility("hidden")]] inline char* thread_local_data() {
  static thread_local char anchor;
  return &anchor;
}

template <class T>
void collect_words(T value, size_t argument, std::vector<Word>& words) {
  if constexpr (std::is_pointer_v<T>) {
    size_t alignment = 1;
    if constexpr (std::is_object_v<std::remove_pointer_t<T>>) {
      alignment = alignof(std::remove_pointer_t<T>);
    }
    words.push_back({reinterpret_cast<uintptr_t>(value), argument, alignment});
  } else if constexpr (std::is_class_v<T> && alignof(T) >= alignof(void*)) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&value);
    for (size_t at = 0; at < sizeof value; at += sizeof(uintptr_t)) {
      uintptr_t word = 0;
      std::memcpy(&word, reinterpret_cast<const char*>(&value) + at, sizeof word);
      words.push_back({word, argument, 0});
    }
#endif
  }
}

}  // namespace stand_in

// kernel<<<grid, block, shared_bytes, stream>>>(arguments...)
template <class... Parameters>
void launch_shared(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, std::type_identity_t<Parameters>... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "arguments travel as bytes");
  static_assert((sizeof(Parameters) + ... + 0) <= 32764, "the arguments are too large");
  std::vector<stand_in::Word> words;
  [[maybe_unused]] size_t number = 0;
  (stand_in::collect_words(arguments, ++number, words), ...);
  stand_in::launch(
      {reinterpret_cast<uintptr_t>(kernel), typeid(*kernel).name(), grid, block, shared_bytes,
       stand_in::thread_local_data, [=] { kernel(arguments...); }, std::move(words)},
      stream);
}
