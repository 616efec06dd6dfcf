// The one training loop, and the evaluation that shares its parts.
#pragma once

#include <deque>

#include "train/courier.h"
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
  // See `LaneState::rest`. A run may end a step short of another worker's, so it does not do this.
  void rest();
  Metrics metrics();

 private:
  std::unique_ptr<Exchange> make_exchange(size_t crew);
  void commit_last_step();
  template <class Action>
  void abort_on_error(const Action& action);

  const Workplace& work_;
  const Pass& pass_;
  const bool trains_;
  std::unique_ptr<Courier> courier_;  // Null unless threads share the dense weights.
  std::deque<Crew> crews_;
};

}  // namespace flotilla::train
