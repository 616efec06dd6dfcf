// The `cluster` section of a job.
#pragma once

#include <algorithm>

#include "config/section.h"

namespace flotilla::cluster {

struct ClusterOptions {
  void declare(config::Section& section);

  // Silence is judged before `node_timeout` is up, to leave the others time to hear of it.
  double silence_limit() const { return 0.7 * node_timeout; }
  // A reader that gets nothing says so before its worker is taken to be stuck.
  double reading_limit() const { return 0.8 * progress_timeout; }
  double beat_interval() const { return std::min({node_timeout, progress_timeout, 10.0}) / 10; }
  // A wait that has not been renewed for this long no longer excuses a standstill.
  double wait_limit() const { return std::min(progress_timeout / 4, 1.0); }
  // A loop that was away for this long was itself suspended, and cannot judge others' silence.
  double suspension_limit() const { return 0.35 * node_timeout; }

  std::optional<uint64_t> own_memory_limit() const {
    return memory_limit ? std::optional(memory_limit->count) : std::nullopt;
  }

  double join_timeout = 300;
  double node_timeout = 30;
  double progress_timeout = 600;
  double recovery_timeout = 600;
  int64_t replication_factor = 1;
  std::optional<int64_t> min_workers;
  std::optional<int64_t> max_workers;
  bool trust_network = false;
  std::optional<config::Bytes> memory_limit;
  config::Paths spill_dir;
};

}  // namespace flotilla::cluster
