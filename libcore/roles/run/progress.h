// A job's progress, measured and put into words.
#pragma once

#include <deque>
#include <string>

#include "schemas/control_generated.h"

namespace flotilla::roles {

// The loss and the rate over the last few seconds. Times are passed in.
class ProgressMeter {
 public:
  void record(const wire::ProgressT& totals, double now);
  // Sets the loss, the rate and the time left, given `step`, `steps` and `examples`.
  void fill(wire::StatusT& status) const;

 private:
  struct Sample {
    double time;
    double examples;
    double loss;
  };
  std::deque<Sample> samples_;
};

// "step 120/384, loss 0.3120, 52,000 examples/s, 4 s left"
std::string progress_line(const wire::StatusT& status);

// That line after a bar, in fewer than `width` columns.
std::string progress_bar(const wire::StatusT& status, size_t width);

}  // namespace flotilla::roles
