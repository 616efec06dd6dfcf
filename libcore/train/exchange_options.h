// The keys of a job that decide how asynchronous lanes trade gradients for weights.
#pragma once

#include <cstdint>
#include <optional>

#include "config/section.h"

namespace flotilla::train {

struct ExchangeOptions {
  enum class DeviceWorker { kDirect, kDownpour, kHogwild };

  void declare_in_strategy(config::Section& section);
  void declare_in_trainer(config::Section& section);
  // Both look at the whole job as it was written. This is the value that means `mode: ps`, if any.
  const config::Value* asks_for_ps(const config::Value& job) const;
  // Throws InputError if two keys conflict, or one has no effect.
  void resolve(const config::Value& job, bool is_collective, bool is_synchronous);

  bool is_geo() const { return geo_steps > 0; }
  bool is_downpour() const { return device_worker != DeviceWorker::kDirect; }
  bool is_queued() const;
  bool shares_weights() const { return is_queued() || is_downpour(); }
  bool has_puller() const { return is_downpour() || has_receiver; }
  bool is_plain() const { return !is_geo() && !shares_weights() && !max_staleness && !splits; }
  // The most batches in one push of a worker with so many threads.
  uint64_t most_merged(size_t threads) const;

  int64_t geo_steps = -1;
  int64_t merge_size = 1;
  int64_t queue_size = 16;
  int64_t merge_waits = 1;
  bool has_receiver = false;
  int64_t sends_before_pull = 1;
  int64_t senders = 1;
  bool splits = false;
  bool has_barrier = false;
  std::optional<int64_t> max_staleness;

  DeviceWorker device_worker = DeviceWorker::kDirect;
  int64_t puller_sleep_ms = 0;
  int64_t puller_threshold = 1;
};

}  // namespace flotilla::train
