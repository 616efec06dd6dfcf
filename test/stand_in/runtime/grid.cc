// One fiber runs a block's threads in turn until one of them stops at a barrier. Only then does
// another fiber take over, so a kernel without barriers costs one call for each thread.
#include "runtime/grid.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <deque>
#include <vector>

#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/shared_memory.h"

// Callers must assume that these functions change every register.
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace stand_in {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kStackGuardBytes = 64 << 10;

struct Fiber {
  std::array<void*, 5> registers;
  uint3 thread;
  int barrier_line;
};

struct Run {
  const Launch& launch;
  int device;
  pthread_t host_thread = pthread_self();
  std::vector<uint3> threads;
  size_t started = 0;
  std::vector<Fiber*> waiting;
  siginfo_t signal{};
  struct sigaction on_segv {};
  struct sigaction on_abort {};
};

auto& fibers = *new std::deque<Fiber>;
Fiber scheduler;
Fiber* current = nullptr;
Run* run = nullptr;

// swapcontext would do, but it makes a system call each time.
OPAQUE void jump_to(Fiber& to) {
  __builtin_longjmp(to.registers.data(), 1);
}

OPAQUE void hand_over(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.registers.data()) == 0) jump_to(to);
}

OPAQUE void enter(const ucontext_t& context) {
  if (__builtin_setjmp(scheduler.registers.data()) == 0) setcontext(&context);
}

void fiber_main() {
  for (;;) {
    hand_over(*current, scheduler);
    while (run->started < run->threads.size()) {
      threadIdx = run->threads[run->started++];
      run->launch.run_thread();
    }
  }
}

void add_fiber() {
  auto* stack = static_cast<char*>(
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (stack == MAP_FAILED) die("the host has no memory for a thread's stack");
  mprotect(stack, kStackGuardBytes, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  // Staggered, or the tops of all stacks would compete for the same cache lines.
  context.uc_stack.ss_size = kStackBytes - fibers.size() % 64 * 320;
  makecontext(&context, fiber_main, 0);
  current = &fibers.emplace_back();
  enter(context);
}

void on_signal(int number, siginfo_t* info, void* /*context*/) {
  if (pthread_equal(pthread_self(), run->host_thread) == 0) {
    // Another thread's fault comes again, and goes where it would have gone.
    sigaction(number, number == SIGSEGV ? &run->on_segv : &run->on_abort, nullptr);
    return;
  }
  // The kernel may have followed a pointer that was not among its arguments.
  Allocation* allocation = number == SIGSEGV ? allocation_at(info->si_addr) : nullptr;
  if (allocation != nullptr && !allocation->exposed && allocation->device == run->device) {
    return expose(*allocation);
  }
  run->signal = *info;
  jump_to(scheduler);
}

Failure explain_signal() {
  const std::string who = fmt::format("thread {} of block {}", threadIdx.x, blockIdx.x);
  if (run->signal.si_signo == SIGABRT) return {cudaErrorAssert, who + " failed an assertion"};
  const void* address = run->signal.si_addr;
  const char* where = is_reserved(address) ? "outside its allocation, or freed" : "not mapped";
  return {cudaErrorIllegalAddress, fmt::format("{} used {}, which is {}", who, address, where)};
}

// False if the fiber's thread faulted.
bool resume(Fiber& fiber) {
  current = &fiber;
  hand_over(scheduler, fiber);
  return run->signal.si_signo == 0;
}

template <class Item>
void shuffle(std::vector<Item>& items) {
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[draw() * left >> 32]);
  }
}

uint3 unflatten(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

// Runs every thread of the block to its first barrier or its end.
bool start_threads() {
  for (run->started = 0; run->started < run->threads.size();) {
    if (run->waiting.size() == fibers.size()) add_fiber();
    if (!resume(fibers[run->waiting.size()])) return false;
  }
  return true;
}

// As on a GPU, a barrier does not wait for threads that have ended.
Failure pass_barriers() {
  for (std::vector<Fiber*> released; !run->waiting.empty(); released.clear()) {
    released.swap(run->waiting);
    shuffle(released);
    const int line = released[0]->barrier_line;
    for (Fiber* fiber : released) {
      if (fiber->barrier_line != line) {
        return {cudaErrorLaunchFailure,
                fmt::format("threads wait at the barriers of lines {} and {}", line,
                            fiber->barrier_line)};
      }
      threadIdx = fiber->thread;
      if (!resume(*fiber)) return explain_signal();
    }
  }
  return {};
}

Failure run_blocks() {
  const SharedMemory shared(run->launch.thread_local_data());
  const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  const uint64_t first = draw();
  const bool backward = draw() % 2 == 0;
  bool cooperates = true;
  for (uint64_t i = 0; i < blocks; ++i) {
    blockIdx = unflatten((first + (backward ? blocks - i : i)) % blocks, gridDim);
    if (cooperates) {
      shared.poison();
      shuffle(run->threads);
    }
    if (!start_threads()) return explain_signal();
    cooperates = !run->waiting.empty();
    if (Failure failure = pass_barriers()) return failure;
  }
  return {};
}

}  // namespace

Failure run_grid(const Launch& launch, int device) {
  Run state{launch, device};
  run = &state;
  gridDim = launch.grid;
  blockDim = launch.block;
  state.threads.reserve(blockDim.x * blockDim.y * blockDim.z);
  for (unsigned z = 0; z < blockDim.z; ++z) {
    for (unsigned y = 0; y < blockDim.y; ++y) {
      for (unsigned x = 0; x < blockDim.x; ++x) state.threads.push_back({x, y, z});
    }
  }
  // Only for the kernel's duration, since test frameworks and sanitizers have handlers too.
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &action, &state.on_segv);
  sigaction(SIGABRT, &action, &state.on_abort);
  Failure failure = run_blocks();
  sigaction(SIGSEGV, &state.on_segv, nullptr);
  sigaction(SIGABRT, &state.on_abort, nullptr);
  run = nullptr;
  return failure;
}

}  // namespace stand_in

void __syncthreads(int line) {
  using namespace stand_in;
  if (run == nullptr) die("__syncthreads was called outside a kernel");
  current->thread = threadIdx;
  current->barrier_line = line;
  run->waiting.push_back(current);
  hand_over(*current, scheduler);
}
