#pragma once

#include "graph/executor.h"
#include "train/task.h"

namespace flotilla::train {

// Looks at the batches of one training thread, as the job's `WatchOptions` ask.
class Inspector final : graph::Watcher {
 public:
  Inspector(const Workplace& work, const Pass& pass, graph::Executor& executor, size_t thread);
  Inspector(const Inspector&) = delete;

  // Whether it stops after each op, so that a GPU's work cannot be replayed.
  bool watches_ops() const { return work_.watch.check_nan || work_.profiler != nullptr; }

  // Before the forward pass, and after the backward one. The second sets `task.stats`.
  void begin(const Task& task, const graph::Feed& feed);
  void end(Task& task, const graph::Feed& feed);

 private:
  void after_forward(size_t node, const graph::Frame& frame) override;
  void after_loss(const graph::Feed& feed) override;
  void after_backward(size_t node, const graph::Frame& frame) override;

  void time(size_t label);
  // On the host. Both last until the next call.
  ConstMatrix fetch(ConstMatrix values);
  ConstMatrix fetch(const Field& field, const Batch& batch);
  void check(ConstMatrix values, const char* what, const std::string& name);
  void check_parameters(size_t node, const float* values, const char* what);
  void add_stats(Task& task);
  void sample_scores(const Batch& batch);
  void dump(const Batch& batch, const float* weights);

  const Workplace& work_;
  const data::DataOptions& data_;
  const uint64_t seed_;
  graph::Executor& executor_;
  const size_t thread_;
  uint64_t step_ = 0;
  double op_began_at_ = 0;
  double sampled_at_ = monotonic_seconds();
  std::vector<float> fetched_;
  std::vector<float> scores_;
};

}  // namespace flotilla::train
