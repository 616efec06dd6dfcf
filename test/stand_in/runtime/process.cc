#include "runtime/process.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string_view>

#include "runtime/counts.h"
#include "runtime/memory.h"

namespace stand_in {
namespace {

// Here and in the other files, state is never destroyed: threads may still call during exit().
auto& lock = *new std::mutex;
auto& news = *new std::condition_variable;
cudaError_t first_fault = cudaSuccess;

long number_from(const char* variable, long fallback) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const long number = std::strtol(text, &end, 10);
  if (end == text || *end != 0 || number < 0) {
    die(fmt::format("{} is '{}', which is not a whole number", variable, text));
  }
  return number;
}

std::vector<int> visible_cards(long installed) {
  std::vector<int> cards;
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  if (chosen == nullptr) {
    for (int card = 0; card < installed; ++card) cards.push_back(card);
    return cards;
  }
  // The driver, too, stops at the first entry that names no card.
  std::istringstream list(chosen);
  for (int card = 0; list >> card && card >= 0 && card < installed; list.ignore()) {
    cards.push_back(card);
  }
  return cards;
}

Machine read_machine() {
  const char* loading = std::getenv("CUDA_MODULE_LOADING");
  Machine found{.cards = visible_cards(number_from("STAND_IN_GPUS", 1)),
                .memory_bytes = static_cast<size_t>(number_from("STAND_IN_MEMORY_MB", 8192)) << 20,
                .loads_lazily = loading == nullptr || std::string_view(loading) != "EAGER",
                .pid = getpid()};
  if (found.cards.empty()) found.status = cudaErrorNoDevice;
  if (number_from("STAND_IN_DRIVER", 1) == 0) found.status = cudaErrorInsufficientDriver;
  publish_counts();
  return found;
}

}  // namespace

Turn::Turn() {
  lock.lock();
}

Turn::~Turn() {
  hide_memory();
  lock.unlock();
}

void await_news() {
  hide_memory();
  std::unique_lock held(lock, std::adopt_lock);
  news.wait_for(held, std::chrono::milliseconds(100));
  held.release();
}

void announce() {
  news.notify_all();
}

const Machine& machine() {
  static const auto& found = *new Machine(read_machine());
  return found;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t standing_error() {
  if (machine().status != cudaSuccess) return machine().status;
  return machine().pid == getpid() ? first_fault : cudaErrorInitializationError;
}

void fault(cudaError_t status, const std::string& why) {
  if (faulted()) return;
  first_fault = status;
  complain(why);
  announce();
}

bool faulted() {
  return first_fault != cudaSuccess;
}

void complain(const std::string& why) {
  fmt::print(stderr, "CUDA stand-in: {}\n", why);
}

void die(const std::string& why) {
  complain(why);
  std::abort();
}

uint64_t draw() {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state >> 32;
}

cudaError_t conclude(cudaError_t status) {
  hide_memory();
  if (faulted()) status = first_fault;
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error() = status;
  return status;
}

}  // namespace stand_in
