#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <optional>

#include "runtime/capture.h"
#include "runtime/stream.h"

namespace stand_in {

// Its last record set either `mark`, or `capture` and `place`.
struct Event {
  int device = 0;
  bool timed = false;
  Mark mark;
  std::weak_ptr<Capture> capture;
  std::optional<Place> place;
};

std::shared_ptr<Event> event_of(cudaEvent_t handle);
// Why the host may not ask about this event now, if it may not.
cudaError_t forbid_inquiry(const Event& event);

}  // namespace stand_in
