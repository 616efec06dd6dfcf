#include "net/buffer_pool.h"

#include <algorithm>
#include <utility>

namespace flotilla::net {

// Takes the smallest buffer that fits, or else grows the largest. The pool thus never holds more
// buffers than were once in use together.
BufferPool::Lease BufferPool::take(size_t bytes) {
  Lease lease(nullptr, {this});
  {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) free_.push_back(std::make_unique<Buffer<std::byte>>());
    const auto misfit = [&](const auto& buffer) {
      const size_t capacity = buffer->capacity();
      return capacity >= bytes ? std::pair(0, capacity) : std::pair(1, bytes - capacity);
    };
    const auto best = std::min_element(free_.begin(), free_.end(),
                                       [&](auto& a, auto& b) { return misfit(a) < misfit(b); });
    lease.reset(best->release());
    free_.erase(best);
  }
  lease->reset(bytes);
  return lease;
}

BufferPool::Lease BufferPool::exchange(Buffer<std::byte>& buffer) {
  Lease lease = take(0);
  std::swap(*lease, buffer);
  return lease;
}

void BufferPool::Return::operator()(Buffer<std::byte>* buffer) const {
  const std::lock_guard lock(pool->mutex_);
  pool->free_.emplace_back(buffer);
}

}  // namespace flotilla::net
