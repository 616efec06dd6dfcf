#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "base/host.h"
#include "base/pulse.h"

namespace flotilla::roles {

// Work on the disk, on a thread of its own, so that the scheduler's heartbeats go on meanwhile. A
// dead disk does not keep the process from ending, so the work must own all that it uses.
class Chore {
 public:
  Chore(std::string what, std::function<void(Pulse&)> work);
  ~Chore() { pulse_->cancel(); }

  // Unset while it runs, and then its error or the empty text. To stand still for `patience`
  // seconds is an error.
  std::optional<std::string> outcome(double patience);

 private:
  const std::string what_;
  std::shared_ptr<Pulse> pulse_ = std::make_shared<Pulse>();
  std::future<void> result_;
  uint64_t beats_ = 0;
  double advanced_at_ = monotonic_seconds();
};

}  // namespace flotilla::roles
