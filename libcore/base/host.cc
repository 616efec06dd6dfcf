#include "base/host.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <memory>
#include <thread>

namespace flotilla {
namespace {

std::atomic<int> last_signal{0};
std::atomic<double> first_signal_at{0};
std::atomic<bool> signal_repeated{false};
std::atomic<bool> has_hangup{false};

void record_signal(int signal) {
  const double now = monotonic_seconds();
  if (last_signal.exchange(signal) == 0) first_signal_at = now;
  if (now - first_signal_at > 1) signal_repeated = true;
}

void handle_signal(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(signal, &action, nullptr);
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::vector<uint32_t> usable_cores() {
  cpu_set_t allowed;
  const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const uint32_t end = known ? CPU_SETSIZE : std::max(1U, std::thread::hardware_concurrency());
  std::vector<uint32_t> cores;
  for (uint32_t core = 0; core < end; ++core) {
    if (!known || CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

double monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  ::madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void name_thread(const std::string& name) {
  ::pthread_setname_np(::pthread_self(), name.substr(0, 15).c_str());
}

void catch_stop_signals() {
  handle_signal(SIGINT, record_signal);
  handle_signal(SIGTERM, record_signal);
}

void catch_hangups() {
  handle_signal(SIGHUP, [](int /*signal*/) { has_hangup = true; });
}

bool take_hangup() {
  return has_hangup.exchange(false);
}

void end_by_signal(int signal) {
  handle_signal(signal, SIG_DFL);
  std::raise(signal);
  ::_exit(128 + signal);
}

int caught_signal() {
  return last_signal;
}

bool is_signal_repeated() {
  return signal_repeated;
}

std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

}  // namespace flotilla
