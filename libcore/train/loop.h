// The one training loop, and the evaluation that shares its parts.
#pragma once

#include <deque>

#include "train/crew.h"

namespace flotilla::train {

// A worker's lanes on their way through a pass.
class Loop {
 public:
  // Both must outlive it. `evaluates_at` is the step that training has reached, or unset to train.
  Loop(const Workplace& work, const Pass& pass,
       std::optional<uint64_t> evaluates_at = std::nullopt);

  // Runs until the pass is over or its gate is closed. All that it trained has then been applied.
  // It may be called again, unless it threw.
  void run();
  Metrics metrics();

 private:
  template <class Action>
  void abort_on_error(const Action& action);

  const Workplace& work_;
  const Pass& pass_;
  const bool trains_;
  std::deque<Crew> crews_;
};

}  // namespace flotilla::train
