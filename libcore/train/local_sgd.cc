// Local SGD. Each lane has dense weights and an optimizer's state of its own, and the replica holds
// their last average.
#include "graph/expression.h"
#include "train/lane_state.h"

namespace flotilla::train {
namespace {

class LocalSgd final : public LaneState {
 public:
  explicit LocalSgd(const Options& options)
      : LaneState(options, options.layout, options.optimizers) {
    for (size_t p = 0; p < options.optimizers.size(); ++p) {
      const Parameter& own = options.layout.parameters[p];
      if (!own.sparse && !options.optimizers[p].frozen) trained_.push_back(own.run());
    }
  }

  const float* weights(const Workplace& /*work*/, size_t lane) const override {
    return copy(lane).weights();
  }

  // The lanes go on from their own weights, so a pause does not change the model.
  void rest(const Workplace& work) override {
    if (!ends_window(work, work.replica->ledger().updates)) average(work, &Replica::weights);
  }

 private:
  using Weights = float* (Replica::*)() const;

  // At the end of a window all weights are the same. A step that broke off may have brought its
  // average to the replica and not to the lanes.
  void adopt(const Workplace& work, Footing footing) override {
    if (footing != Footing::kNew && !ends_window(work, work.replica->ledger().updates)) return;
    if (footing != Footing::kLevel) return hand_out(work, &Replica::weights);
    const size_t size = work.layout.dense_size;
    work.device.copy({copy(lanes.first).weights(), 1, size}, {work.replica->weights(), 1, size});
  }

  void join(const Workplace& work) override { rest(work); }

  static bool ends_window(const Workplace& work, uint64_t updates) {
    return std::cmp_less_equal(updates, work.step.common_steps) ||
           updates % static_cast<uint64_t>(work.step.local_steps) == 0;
  }

  // Dividing by the share, and not by the lane's own rows, makes the plain mean of the weights
  // right for a short step too.
  void advance_lane(const Workplace& work, size_t lane, double share) override {
    thread_local optim::Sums sums;
    Replica& own = copy(lane);
    own.prepare(work.device, share, work.horizon, work.replica->ledger());
    for (const optim::Stage stage : {optim::Stage::kGradient, optim::Stage::kTrust}) {
      if (!own.program().measures(stage)) continue;
      sums.reset(own.program().slots());
      own.measure(stage, gradient(lane), sums);
      own.settle(stage, sums);
    }
    own.update(work.device, {0, work.layout.dense_size}, gradient(lane), nullptr);
  }

  void combine(const Workplace& work, double /*share*/) override {
    if (!ends_window(work, work.replica->ledger().updates + 1)) return await_others(work);
    average(work, &Replica::next_weights);
    hand_out(work, &Replica::next_weights);
  }

  // Into the replica, through the gradients' memory.
  void average(const Workplace& work, Weights own) {
    using graph::Expression;
    static const backend::Formula mean =
        graph::compile({{Expression::matrix(0) / Expression::scalar()}});
    const size_t size = work.layout.dense_size;
    for (size_t lane = lanes.first; lane < lanes.end; ++lane)
      work.device.copy({(copy(lane).*own)(), 1, size}, {gradient(lane), 1, size});
    sum_gradients(work, {0, size});
    for (const Run run : trained_)
      work.device.evaluate(mean, {.rows = 1,
                                  .columns = run.size,
                                  .sources = {{{gradient(lanes.first) + run.offset, run.size}}},
                                  .targets = {{{work.replica->weights() + run.offset, run.size}}},
                                  .scalar = static_cast<float>(work.lanes)});
  }

  void hand_out(const Workplace& work, Weights own) {
    const size_t size = work.layout.dense_size;
    for (size_t lane = lanes.first; lane < lanes.end; ++lane)
      work.device.copy({work.replica->weights(), 1, size}, {(copy(lane).*own)(), 1, size});
  }

  std::vector<Run> trained_;  // The mean of equal values may round, so frozen ones are left out.
};

}  // namespace

std::unique_ptr<LaneState> make_local_sgd(const LaneState::Options& options) {
  return std::make_unique<LocalSgd>(options);
}

}  // namespace flotilla::train
