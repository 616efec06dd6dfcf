#pragma once

#include <atomic>

#include "base/pulse.h"

namespace flotilla::input {

// A reader's tie to the work that it reads for. Both calls throw Cancelled once that has stopped.
struct Patience {
  void check() const {
    pulse.check();
    if (is_dropped != nullptr && *is_dropped) throw Cancelled();
  }
  // Reading has advanced.
  void beat() const {
    pulse.tick();
    check();
  }

  Pulse& pulse;
  double seconds = 480;  // For which a command or a pipe may give nothing.
  const std::atomic<bool>* is_dropped = nullptr;
};

}  // namespace flotilla::input
