#pragma once

#include <atomic>
#include <cstdint>

#include "base/error.h"

namespace flotilla {

// The tie between a node's work and the thread that supervises it. The work beats as it advances,
// which is how a stuck node is told from a slow one, and learns there that it should stop.
class Pulse {
 public:
  static constexpr int kNobody = -1;
  static constexpr int kSomePeer = -2;  // It lasts for one heartbeat, unless it is set again.

  // Both throw Cancelled after `cancel`.
  void beat() {
    beats_.fetch_add(1, std::memory_order_relaxed);
    check();
  }
  void check() const {
    if (cancelled_) throw Cancelled();
  }
  void cancel() { cancelled_ = true; }
  bool is_cancelled() const { return cancelled_; }
  uint64_t beats() const { return beats_.load(std::memory_order_relaxed); }

  // Whether there is work in hand, and the node that it waits for. Nodes are numbered by rank,
  // pservers first.
  std::atomic<bool> busy{false};
  std::atomic<int> waiting_for{kNobody};

 private:
  std::atomic<uint64_t> beats_{0};
  std::atomic<bool> cancelled_{false};
};

}  // namespace flotilla
