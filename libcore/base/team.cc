#include "base/team.h"

#include <utility>

#include "base/host.h"

namespace flotilla {

Team::Team(size_t size, const std::string& name) {
  for (size_t member = 1; member < size; ++member) {
    threads_.emplace_back([this, member, name] {
      name_thread(name);
      serve(member);
    });
  }
}

Team::~Team() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Team::run(const void* work, Call call) {
  {
    const std::lock_guard lock(mutex_);
    work_ = work;
    call_ = call;
    running_ = size();
    ++round_;
  }
  started_.notify_all();
  take_part(0);
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return running_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Team::serve(size_t member) {
  for (uint64_t done = 0;; ++done) {
    {
      std::unique_lock lock(mutex_);
      started_.wait(lock, [&] { return stopping_ || round_ > done; });
      if (stopping_) return;
    }
    take_part(member);
  }
}

void Team::take_part(size_t member) {
  std::exception_ptr error;
  try {
    call_(work_, member);
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = std::move(error);
  error = nullptr;
  if (--running_ == 0) finished_.notify_one();
}

}  // namespace flotilla
