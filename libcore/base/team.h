#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace flotilla {

// A fixed number of threads that run one function together. The caller is member 0, so a team of
// one starts no thread. One thread at a time may call `run`.
class Team {
 public:
  Team(size_t size, const std::string& name);
  ~Team();

  size_t size() const { return threads_.size() + 1; }

  // Calls `work(member)` for every member and waits for all. Rethrows the first exception.
  template <class Work>
  void run(const Work& work) {
    run(&work,
        [](const void* erased, size_t member) { (*static_cast<const Work*>(erased))(member); });
  }

 private:
  using Call = void (*)(const void* work, size_t member);
  void run(const void* work, Call call);
  void serve(size_t member);
  void take_part(size_t member);

  std::mutex mutex_;  // Guards all but `threads_`.
  std::condition_variable started_;
  std::condition_variable finished_;
  const void* work_ = nullptr;
  Call call_ = nullptr;
  uint64_t round_ = 0;
  size_t running_ = 0;
  bool stopping_ = false;
  std::exception_ptr error_;
  std::vector<std::thread> threads_;
};

}  // namespace flotilla
