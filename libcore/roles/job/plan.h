// What follows from a job once its cluster and the size of its data are known.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/order.h"
#include "roles/job/job.h"

namespace flotilla::roles {

// Rows in the training files and in the evaluation files, bad ones included.
struct RowCounts {
  data::Shape train;
  data::Shape eval;
};

// Those of each set of files that workers have. There is one, unless data is local.
struct DataLayout {
  std::vector<RowCounts> disks;
  bool shares_evaluation = true;  // Whether all have the same evaluation files.
};

class Plan {
 public:
  // The orders are those of one disk, which has an even share of the lanes. Throws InputError if
  // there is nothing to train on.
  Plan(const Job& job, size_t lanes, const DataLayout& data, size_t disk = 0,
       uint64_t first_step = 0);

  const data::Order& training() const { return training_; }
  // Over the evaluation files, or with a holdout over the training files.
  const data::Order& evaluation() const { return evaluation_; }
  // Of dated data, the plan is that of one pass, and these count from the start of the first.
  uint64_t first_step() const { return first_step_; }
  // A job that streams ends long before.
  uint64_t steps() const { return first_step_ + steps_; }
  // `period` is the number of the pass.
  table::Calendar calendar(uint64_t period) const;
  optim::Horizon horizon() const {
    return {training_.steps_per_epoch(), rows_, steps_ / training_.steps_per_epoch()};
  }
  uint64_t bad_row_limit() const { return bad_row_limit_; }

  // "32,561 rows to train on in 128 steps an epoch, ..."
  std::string describe() const;

 private:
  data::Order training_;
  data::Order evaluation_;
  size_t disks_;
  uint64_t first_step_;
  uint64_t period_steps_ = 0;
  uint64_t steps_ = 0;
  uint64_t rows_ = 0;  // Both of all disks.
  uint64_t evaluated_rows_ = 0;
  uint64_t bad_row_limit_ = 0;
};

// A line on the lanes and batches, and one for each promise that says whether it holds.
std::vector<std::string> describe_batches_and_promises(const Job& job, size_t lanes, bool on_gpus);

// A line for each field that is on, and has no effect on this job.
std::vector<std::string> describe_unused_strategies(const Job& job, size_t lanes);

// The lanes of a job whose first workers have so many threads and GPUs between them.
size_t default_lanes(const Job& job, size_t computers, size_t workers);

// The threads that a daemon gets by default, on cores that it shares with so many others.
size_t worker_threads(size_t cores, size_t workers);
size_t server_threads(size_t cores, size_t workers, size_t servers, bool synchronous);

}  // namespace flotilla::roles
