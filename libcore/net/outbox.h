#pragma once

#include <sys/uio.h>

#include <deque>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "net/prefix.h"
#include "net/tunnel.h"

namespace flotilla::net {

// The frames on their way into one socket. The thread that sends writes what the socket takes at
// once, while the bytes are still in its cache, and the network's thread writes the rest.
class Outbox {
 public:
  enum class State { kEmpty, kWaiting, kBroken, kOverfull };
  struct Status {
    State state = State::kEmpty;
    int error = 0;  // Why it broke.
  };

  // Any thread may call it, and it never waits for the peer. If it returns true, the network's
  // thread must `resume` until nothing is waiting.
  bool add(Outgoing message);

  // These are for the network's thread.
  void open(int descriptor, std::shared_ptr<Tunnel> tunnel);
  Status resume();
  // It takes no more frames.
  void seal();
  // It also drops those that it has, and leaves the socket alone.
  void close();

 private:
  struct Frame {
    std::pmr::vector<std::byte> start;  // The prefix and the header.
    std::pmr::vector<Bytes> unsent;     // Last part first.
    BufferPool::Lease lease;
    Loans::Loan loan;
  };

  void write();
  // Both set the status if the socket is broken.
  size_t send(std::span<iovec> parts);
  bool drain_tunnel();

  std::mutex mutex_;
  int descriptor_ = -1;
  std::shared_ptr<Tunnel> tunnel_;  // Null without TLS.
  bool sealed_ = false;
  Status status_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<Frame> frames_{&memory_};
};

}  // namespace flotilla::net
