#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

namespace flotilla::train {

// Which steps a worker may begin. The scheduler's word sets it while the lanes run.
class Gate {
 public:
  void open(uint64_t until) {
    const std::lock_guard lock(mutex_);
    until_ = until;
  }

  // Closes it, and returns the step after the last that it admitted.
  uint64_t hold() {
    const std::lock_guard lock(mutex_);
    until_ = 0;
    return reach_;
  }

  // For a formation, which may go on from an earlier step.
  void reset() {
    const std::lock_guard lock(mutex_);
    until_ = reach_ = 0;
  }

  bool is_open_for(uint64_t step) {
    const std::lock_guard lock(mutex_);
    return step < until_;
  }

  bool admits(uint64_t step) {
    const std::lock_guard lock(mutex_);
    if (step < until_) reach_ = std::max(reach_, step + 1);
    return step < until_;
  }

 private:
  std::mutex mutex_;
  uint64_t until_ = 0;
  uint64_t reach_ = 0;
};

}  // namespace flotilla::train
