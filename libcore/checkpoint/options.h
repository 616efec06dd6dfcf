// The `checkpoint` section of a job.
#pragma once

#include "config/section.h"

namespace flotilla::checkpoint {

struct CheckpointOptions {
  void declare(config::Section& section);

  std::optional<int64_t> every_steps;
  double every_seconds = 600;
  int64_t keep_last = 2;
  bool at_end = true;
  std::optional<int64_t> full_every;
  std::optional<int64_t> keep_passes;
};

}  // namespace flotilla::checkpoint
