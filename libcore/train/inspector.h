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

  // Before each part of a piece's passes, and after the last. The second adds to `task.stats`.
  void resume(const Batch& batch, bool is_start);
  void end(Task& task, bool is_first_piece);

 private:
  void after(const graph::Step& step, const graph::Frame& frame) override;
  void check_loss(const graph::Feed& feed);

  void time(size_t label);
  // On the host. Both last until the next call.
  ConstMatrix fetch(ConstMatrix values);
  ConstMatrix fetch(const Field& field, const Batch& batch);
  void check(ConstMatrix values, const char* what, const std::string& name);
  template <class Float>
  void check_parameters(const graph::Node& node, std::span<Float* const> values, const char* what);
  void add_stats(Task& task);
  void sample_scores(const Batch& batch);
  void dump(const Batch& batch, bool has_parameters);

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
