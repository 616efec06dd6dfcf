#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>

#include "base/host.h"

namespace flotilla {

// Uninitialised memory on a cache line. It keeps its capacity, so a steady step allocates nothing.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) { reset(size); }

  // Gives the buffer `size` elements of unspecified value.
  void reset(size_t size) {
    if (size > capacity_) {
      const size_t capacity = capacity_ == 0 ? size : size + size / 8;
      data_.reset(static_cast<T*>(::operator new(capacity * sizeof(T), kAlignment)));
      prefer_huge_pages(data(), capacity * sizeof(T));
      capacity_ = capacity;
    }
    size_ = size;
  }

  void reset_to_zeros(size_t size) {
    reset(size);
    std::uninitialized_value_construct_n(data(), size);
  }

  T* data() { return data_.get(); }
  const T* data() const { return data_.get(); }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  std::span<T> span() { return {data(), size_}; }
  std::span<const T> span() const { return {data(), size_}; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<T, Free> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace flotilla
