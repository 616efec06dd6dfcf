#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <utility>

namespace flotilla {

// A bounded queue between threads. Closing it ends every wait on it.
template <class T>
class Queue {
 public:
  explicit Queue(size_t capacity) : capacity_(capacity) {}

  // Waits for room. False if the queue is closed.
  bool push(T item) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return closed_ || items_.size() < capacity_; });
    if (closed_) return false;
    items_.push_back(std::move(item));
    lock.unlock();  // Or the thread that wakes would at once wait again.
    has_items_.notify_one();
    return true;
  }

  // Takes the item only if there is room.
  bool offer(T& item) {
    std::unique_lock lock(mutex_);
    if (closed_ || items_.size() >= capacity_) return false;
    items_.push_back(std::move(item));
    lock.unlock();
    has_items_.notify_one();
    return true;
  }

  // Waits for an item. Empty once the queue is closed and drained.
  std::optional<T> pop() {
    std::unique_lock lock(mutex_);
    has_items_.wait(lock, [&] { return closed_ || !items_.empty(); });
    return take();
  }

  std::optional<T> pop_within(double seconds) {
    std::unique_lock lock(mutex_);
    if (seconds > 0) {
      has_items_.wait_for(lock, std::chrono::duration<double>(seconds),
                          [&] { return closed_ || !items_.empty(); });
    }
    return take();
  }

  // Takes the first item only if it `is_due`. It does not wait.
  template <class Test>
  std::optional<T> pop_if(const Test& is_due) {
    const std::lock_guard lock(mutex_);
    return !items_.empty() && is_due(items_.front()) ? take() : std::nullopt;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    has_items_.notify_all();
    has_room_.notify_all();
  }

 private:
  std::optional<T> take() {
    if (items_.empty()) return std::nullopt;
    std::optional<T> item(std::move(items_.front()));
    items_.pop_front();
    has_room_.notify_one();
    return item;
  }

  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable has_items_;
  std::condition_variable has_room_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<T> items_{&memory_};
  bool closed_ = false;
};

}  // namespace flotilla
