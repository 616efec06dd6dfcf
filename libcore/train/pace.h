#pragma once

#include "train/feeder.h"

namespace flotilla::train {

// Holds a crew's lanes within `strategy.max_staleness` of the slowest lane of the job.
class Pace {
 public:
  // With `is_bound` false it holds nothing back.
  Pace(const Workplace& work, bool is_bound) : work_(work), is_bound_(is_bound) {}

  bool admits_next(Feeder& feeder) const;
  // Waits until that is true. False if the gate or the end of the pass is in the way. The crew must
  // have no batch in hand, as it may be the slowest itself.
  bool await(Feeder& feeder);

 private:
  const Workplace& work_;
  const bool is_bound_;
  ps::Client::Ticket ticket_;
};

}  // namespace flotilla::train
