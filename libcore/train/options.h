// The `trainer` section of a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "train/watch_options.h"

namespace flotilla::train {

inline constexpr size_t kMaxLanes = 4096;

struct TrainerOptions {
  void declare(config::Section& section);
  // Checks the options, and settles their spelling. `source` is the section as it was written.
  void resolve(const config::Value& source);
  // The N of `device: cuda:N`.
  std::optional<size_t> named_gpu() const;

  // `lanes` if it is set, or else the most up to `threads` among which the global batch divides.
  size_t choose_lanes(size_t threads) const;
  // The rows that a lane takes in a step, in all its batches.
  size_t lane_batch(size_t lane_count) const;

  int64_t epochs = 1;
  std::optional<int64_t> batch_size;
  std::optional<int64_t> global_batch_size;
  std::optional<int64_t> lanes;
  std::optional<int64_t> thread_num;
  int64_t seed = 0;
  bool shuffle = true;
  int64_t shuffle_window = 8192;
  std::string device = "auto";
  bool own_loop = false;
  bool tf32 = false;
  bool host_tables = false;
  config::Paths init_from;
  std::optional<bool> init_state;
  std::optional<config::Names> init_reset;
  std::optional<int64_t> shrink_every;
  WatchOptions watch;
  size_t merged_batches = 1;  // As the strategy has it.
};

}  // namespace flotilla::train
