#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "tensor/buffer.h"

namespace flotilla::net {

// Reuses payload buffers, since fresh memory costs a page fault every 4 KiB. Any thread may use
// it. It must outlive its leases.
class BufferPool {
 public:
  struct Return {
    void operator()(Buffer<std::byte>* buffer) const;
    BufferPool* pool;
  };
  using Lease = std::unique_ptr<Buffer<std::byte>, Return>;

  Lease take(size_t bytes);
  // Takes a buffer in, and leaves a spare one in its place.
  Lease exchange(Buffer<std::byte>& buffer);

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Buffer<std::byte>>> free_;
};

}  // namespace flotilla::net
