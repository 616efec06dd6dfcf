#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "backend/queue.h"

namespace flotilla::backend {

// Memory from a queue. It keeps its capacity, so a steady step allocates nothing.
template <class T>
class Array {
 public:
  Array() = default;
  Array(const WorkQueue& queue, size_t size, std::string_view what, Side side = Side::kDevice) {
    reserve(queue, size, what, side);
  }

  // If it has to grow it moves, and becomes zeros.
  void reserve(const WorkQueue& queue, size_t size, std::string_view what,
               Side side = Side::kDevice) {
    if (size <= capacity_) return;
    const size_t capacity = capacity_ == 0 ? size : size + size / 8;
    memory_ = queue.allocate(capacity * sizeof(T), side, what);
    capacity_ = capacity;
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  size_t capacity() const { return capacity_; }

 private:
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

// An array on the device, with a copy on the host. On the CPU the two are one.
template <class T>
class Mirror {
 public:
  // Without `on_host` a GPU's array has no copy.
  void reserve(const WorkQueue& queue, size_t size, std::string_view what, bool on_host = true) {
    device_.reserve(queue, size, what);
    if (queue.is_host()) {
      host_ = device_;
    } else if (on_host) {
      host_.reserve(queue, size, what, Side::kHost);
    }
  }

  T* device() const { return device_.data(); }
  T* host() const { return host_.data(); }

  void upload(const WorkQueue& queue, size_t first, size_t count) const {
    if (host() != device()) queue.transfer(device() + first, host() + first, count * sizeof(T));
  }
  void download(const WorkQueue& queue, size_t first, size_t count) const {
    if (host() != device()) queue.transfer(host() + first, device() + first, count * sizeof(T));
  }

 private:
  Array<T> device_;
  Array<T> host_;
};

}  // namespace flotilla::backend
