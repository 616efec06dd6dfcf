#pragma once

#include "train/task.h"

namespace flotilla::train {

// Adds up a step's norms over the replica and all shards, and gives each of them the totals.
class Norms {
 public:
  explicit Norms(const Workplace& work) : work_(work) {}

  // `gradient` and the task hold the replica's whole gradient. The ticket holds the replies to the
  // step's pushes.
  void settle(const Task& task, const float* gradient, ps::Client::Ticket& ticket);

 private:
  const Workplace& work_;
  optim::Sums sums_;
};

}  // namespace flotilla::train
