#pragma once

#include <atomic>
#include <cstdint>

#include "base/error.h"
#include "base/host.h"

namespace flotilla {

// The tie between a node's work and the thread that supervises it. The work beats as it advances,
// which is how a stuck node is told from a slow one, and learns there that it should stop.
class Pulse {
 public:
  static constexpr int kNobody = -1;
  static constexpr int kSomePeer = -2;

  // One short round of a wait for another node, by its number. The claim lapses unless the next
  // round renews it, so a thread that sticks in a wait does not go on blaming its peer.
  class Wait {
   public:
    Wait(Pulse& pulse, int node) : pulse_(pulse) {
      pulse.awaited_ = node;
      pulse.awaited_at_ = began_at_;
      if (const int count = ++pulse.waiters_; count > pulse.most_waiters_)
        pulse.most_waiters_ = count;
    }
    Wait(const Wait&) = delete;
    ~Wait() {
      --pulse_.waiters_;
      pulse_.waited_seconds_ += (monotonic_seconds() - began_at_) / pulse_.most_waiters_;
    }

   private:
    Pulse& pulse_;
    const double began_at_ = monotonic_seconds();
  };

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

  // The node of a wait that began within so many seconds.
  int awaited(double within) const {
    return monotonic_seconds() - awaited_at_ < within ? awaited_.load() : kNobody;
  }
  // The mean over the threads that wait.
  double waited_seconds() const { return waited_seconds_; }

  // The thread that serves shards ends a turn many times a second, with or without requests.
  void end_turn(double began_at) {
    turned_at_ = monotonic_seconds();
    served_seconds_ += turned_at_ - began_at;
  }
  bool is_turn_overdue(double seconds) const {
    return turned_at_ > 0 && monotonic_seconds() - turned_at_ > seconds;
  }
  double served_seconds() const { return served_seconds_; }

 private:
  std::atomic<uint64_t> beats_{0};
  std::atomic<bool> cancelled_{false};
  std::atomic<int> interruptions_{0};
  std::atomic<int> waiters_{0};
  std::atomic<int> awaited_{kNobody};
  std::atomic<double> awaited_at_{0};
  std::atomic<int> most_waiters_{1};
  std::atomic<double> waited_seconds_{0};
  std::atomic<double> turned_at_{0};
  std::atomic<double> served_seconds_{0};
};

}  // namespace flotilla
