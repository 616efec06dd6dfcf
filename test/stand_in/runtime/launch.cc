// A kernel launch: its limits, and the pointers among its arguments.
#include <cxxabi.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <set>
#include <string_view>

#include "runtime/capture.h"
#include "runtime/grid.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"
#include "stand_in.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace stand_in {
namespace {

// Programs, heaps and stacks lie above this, and the sizes in a struct far below it.
constexpr uintptr_t kLowestLikelyPointer = uintptr_t{0x55} << 40;

auto& loaded_kernels = *new std::set<std::pair<int, uintptr_t>>;

bool is_within_limits(const Launch& launch) {
  const auto within = [](dim3 size, dim3 most) {
    return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= most.x && size.y <= most.y &&
           size.z <= most.z;
  };
  const dim3 block = launch.block;
  return within(launch.grid, {INT32_MAX, 65535, 65535}) && within(block, {1024, 1024, 64}) &&
         block.x * block.y * block.z <= 1024 && launch.shared_bytes <= 48 << 10;
}

// Its name if it is exported, or else its signature and an address for addr2line.
std::string name_of(const Launch& launch) {
  Dl_info symbol{};
  dladdr(reinterpret_cast<void*>(launch.kernel), &symbol);
  const char* mangled = symbol.dli_sname != nullptr ? symbol.dli_sname : launch.signature;
  char* readable = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = fmt::format("kernel {} at +{:#x}", readable != nullptr ? readable : mangled,
                                 launch.kernel - reinterpret_cast<uintptr_t>(symbol.dli_fbase));
  std::free(readable);
  return name;
}

// Any other wrong address faults by itself, if the kernel uses it.
bool is_pageable(const Word& word) {
  auto* address = reinterpret_cast<char*>(word.value);
  if (is_reserved(address)) return false;
  if (word.alignment == 0) {
    if (word.value < kLowestLikelyPointer) return false;
#ifdef __SANITIZE_ADDRESS__
    // ASan's own tables are at round addresses, which two 32-bit sizes can spell.
    const std::string_view kind = __asan_locate_address(address, nullptr, 0, nullptr, nullptr);
    return kind == "heap" || kind == "stack" || kind == "global";
#endif
  }
  unsigned char resident = 0;
  return mincore(address - word.value % getpagesize(), 1, &resident) == 0;
}

Failure check_arguments(const Launch& launch) {
  for (const Word& word : launch.words) {
    const auto failure = [&](cudaError_t status, const char* what) {
      return Failure{status,
                     fmt::format("argument {} has {} ({:#x})", word.argument, what, word.value)};
    };
    if (word.value == 0) continue;
    if (is_pageable(word)) return failure(cudaErrorIllegalAddress, "a pageable host pointer");
    if (word.alignment != 0 && word.value % word.alignment != 0) {
      return failure(cudaErrorMisalignedAddress, "a misaligned pointer");
    }
    const Allocation* allocation = allocation_at(reinterpret_cast<void*>(word.value));
    if (allocation != nullptr && !allocation->pinned && allocation->device != current_device()) {
      return failure(cudaErrorIllegalAddress, "a pointer to another device's memory");
    }
  }
  return {};
}

Failure run_launch(const Launch& launch, int device) {
  std::vector<const Allocation*> used;
  for (const Word& word : launch.words) {
    if (Allocation* allocation = allocation_at(reinterpret_cast<void*>(word.value))) {
      expose(*allocation);
      used.push_back(allocation);
    }
  }
  if (Failure failure = run_grid(launch, device)) return failure;
  for (const Allocation* allocation : used) {
    if (is_canary_intact(*allocation)) continue;
    return {cudaErrorIllegalAddress,
            fmt::format("a write went outside an allocation of {} bytes", allocation->bytes)};
  }
  return {};
}

}  // namespace

void launch(Launch launch, cudaStream_t handle) {
  runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (!is_within_limits(launch)) return refuse(*stream, cudaErrorInvalidValue);
    const int device = stream->device;
    const bool first = loaded_kernels.emplace(device, launch.kernel).second;
    // Checked now, while the host's memory is still there. As on a GPU, the fault comes later.
    const Failure foreseen = check_arguments(launch);
    const cudaError_t status = submit_kernel(stream, [=, launch = std::move(launch)] {
      if (const Failure failure = foreseen ? foreseen : run_launch(launch, device)) {
        fault(failure.status, fmt::format("{}: {}", name_of(launch), failure.why));
      }
    });
    if (first && machine().loads_lazily && !stream->capture) {
      // Loading a kernel waits for the other streams. Here the wait comes after the kernel, where
      // it delays the stream as much but does not cover for a wait that the kernel lacks.
      for (const Mark& mark : unfinished(device)) push(*stream, {.after = mark});
    }
    return status;
  });
}

}  // namespace stand_in
