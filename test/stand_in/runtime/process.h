// What all calls share: the one lock, the cards, and the ways in which things go wrong.
#pragma once

#include <cuda_runtime.h>
#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace stand_in {

// The lock on all state. Work runs under it too, on whichever thread needs the result. Everything
// that the stand-in's private headers declare expects it to be held.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();
};

// Gives up the lock until announce() is called or a moment has passed.
void await_news();
void announce();

struct Machine {
  cudaError_t status = cudaSuccess;  // Why there is no card to use.
  std::vector<int> cards;            // By device number, as CUDA_VISIBLE_DEVICES picks them.
  size_t memory_bytes = 0;
  bool loads_lazily = true;
  int pid = 0;
};

// Read from the environment at the first call.
const Machine& machine();

// Of the calling thread.
int& current_device();
cudaError_t& last_error();

// What every call fails with: no card, a fork since the first call, or a fault.
cudaError_t standing_error();

// A fault on the device. The first one is permanent, and no work runs after it.
void fault(cudaError_t status, const std::string& why);
bool faulted();

// Explains on standard error a refusal for which the real library has only a number, or nothing.
void complain(const std::string& why);
// For what would crash, hang or silently go wrong on a GPU, and has no error code.
[[noreturn]] void die(const std::string& why);

// The same sequence in every run.
uint64_t draw();

// Hides device memory again, and leaves a failure for cudaGetLastError.
cudaError_t conclude(cudaError_t status);

template <class Body>
cudaError_t runtime_call(const Body& body) {
  const Turn turn;
  const cudaError_t standing = standing_error();
  return conclude(standing != cudaSuccess ? standing : body());
}

}  // namespace stand_in
