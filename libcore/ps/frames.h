#pragma once

#include <map>
#include <utility>

#include "net/mailbox.h"

namespace flotilla::ps {

// With `runtime_split_send_recv`, the most payload in one frame of a request.
inline constexpr size_t kFrameBytes = 64 << 10;

// Puts the payloads of split requests together again. Those of one connection may be interleaved.
class Frames {
 public:
  Frames(net::BufferPool& buffers, uint64_t most_bytes)
      : buffers_(buffers), most_bytes_(most_bytes) {}

  // Both throw BadMessage unless the frames make just `bytes`.
  void add(const net::Letter& frame, uint64_t number, uint64_t bytes);
  net::BufferPool::Lease take(net::ConnectionId from, uint64_t number, uint64_t bytes);
  void drop(net::ConnectionId from);

 private:
  struct Payload {
    net::BufferPool::Lease lease;
    size_t filled = 0;
  };

  net::BufferPool& buffers_;
  const uint64_t most_bytes_;
  std::map<std::pair<net::ConnectionId, uint64_t>, Payload> open_;
};

}  // namespace flotilla::ps
