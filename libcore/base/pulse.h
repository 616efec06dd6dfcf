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

  // Both throw Cancelled after `cancel`, and while an interruption lasts.
  void beat() {
    tick();
    check();
  }
  void check() const {
    if (is_cancelled()) throw Cancelled();
  }
  // A beat of work that goes on through interruptions.
  void tick() { beats_.fetch_add(1, std::memory_order_relaxed); }
  void cancel() { cancelled_ = true; }
  // Each interruption lasts until its own `resume`.
  void interrupt() { ++interruptions_; }
  void resume() { --interruptions_; }
  bool is_cancelled() const { return cancelled_ || interruptions_ > 0; }
  uint64_t beats() const { return beats_.load(std::memory_order_relaxed); }

  // Whether there is work in hand, and the number of the node that it waits for.
  std::atomic<bool> busy{false};
  std::atomic<int> waiting_for{kNobody};

 private:
  std::atomic<uint64_t> beats_{0};
  std::atomic<bool> cancelled_{false};
  std::atomic<int> interruptions_{0};
};

}  // namespace flotilla
