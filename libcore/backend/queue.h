// The memory of a device, and the order of its work.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

namespace flotilla::backend {

enum class Side {
  kDevice,
  kHost,  // Memory that the device can copy to and from while it computes.
};

// A point in a queue's work. One that was never set has been reached.
struct Mark {
  std::shared_ptr<void> event;
};

// Work that is the same, pointer for pointer, each time that it is asked for.
struct Recording {
  bool rehearsed = false;
  std::shared_ptr<void> graph;
};

// A GPU does a queue's work later, in order, and one thread at a time may add to it. The CPU does
// it at once on whichever thread calls, so that there all waits are empty.
class WorkQueue {
 public:
  virtual ~WorkQueue() = default;

  virtual bool is_host() const = 0;
  // Zeroed, on a cache line. If there is no room, the error names `what`.
  virtual std::shared_ptr<void> allocate(size_t bytes, Side side, std::string_view what) const = 0;
  // Copies either way. Memory from `allocate` is used when the copy's turn comes, and any other
  // before the call returns.
  virtual void transfer(void* to, const void* from, size_t bytes) const = 0;

  virtual void set(Mark& mark) const = 0;
  // Holds this queue's later work back until the mark, as it is now, is reached.
  virtual void follow(const Mark& mark) const = 0;
  // Both hold the calling thread back.
  virtual void wait(const Mark& mark) const = 0;
  virtual void finish() const = 0;

  // Has the effect of `work()`. A GPU calls it twice, and from then on replays what it queued.
  virtual void replay(Recording& recording, const std::function<void()>& work) const = 0;
};

}  // namespace flotilla::backend
