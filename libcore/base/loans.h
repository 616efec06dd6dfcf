#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>

namespace flotilla {

// Counts those who still read some memory, so that its owner knows when it may change. Any thread
// may use it. It must outlive its loans, which keep an `owner` alive for that.
class Loans {
 public:
  struct Return {
    void operator()(Loans* loans) const {
      const std::lock_guard lock(loans->mutex_);
      if (--loans->out_ == 0) loans->all_back_.notify_all();
    }
    std::shared_ptr<const void> owner;
  };
  using Loan = std::unique_ptr<Loans, Return>;

  Loan lend(std::shared_ptr<const void> owner = nullptr) {
    const std::lock_guard lock(mutex_);
    ++out_;
    return {this, Return{std::move(owner)}};
  }

  bool are_back(std::chrono::milliseconds within = {}) {
    std::unique_lock lock(mutex_);
    const auto none_out = [&] { return out_ == 0; };
    return within.count() == 0 ? none_out() : all_back_.wait_for(lock, within, none_out);
  }

 private:
  std::mutex mutex_;
  std::condition_variable all_back_;
  size_t out_ = 0;
};

}  // namespace flotilla
