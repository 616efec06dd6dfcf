#pragma once

#include <deque>

#include "base/team.h"
#include "train/workplace.h"

namespace flotilla::train {

// What each of a worker's lanes keeps for itself from step to step. It stands between the lanes'
// dense gradients and the replica's update, in place of the allreduce. No other worker has a copy.
// So a step is staged by every worker before any commits it, and one that breaks off is dropped or
// committed by all when they next start.
class LaneState {
 public:
  struct Options {
    const Layout& layout;
    const std::vector<optim::Optimizer>& optimizers;  // The job's.
    const StepOptions& step;
    const backend::Device& device;
    cluster::LaneRange lanes;
  };

  // For a job that has a `StepOptions::lane_field`.
  static std::unique_ptr<LaneState> make(const Options& options);
  virtual ~LaneState() = default;

  bool is_staged() const { return is_staged_; }
  size_t live_copy() const { return copies_[0].live_copy(); }
  void give_pieces(const table::PieceSink& sink, Pulse& pulse);
  // It skips what is not of its lanes.
  void absorb(const table::Piece& piece);
  void count(Counters& counters) const;

  // How a formation finds the lanes: without weights of their own, at the replica's step, or with
  // that step only staged.
  enum class Footing { kNew, kLevel, kBehind };
  // All workers call `start`, `stage` and `rest` together.
  void start(const Workplace& work, Footing footing);
  virtual const float* weights(const Workplace& work, size_t /*lane*/) const {
    return work.replica->weights();
  }
  float* gradient(size_t lane) const { return gradients_[lane - lanes.first].data(); }
  // Takes the gradients of a step of so many rows in all, and leaves the replica's in the first.
  // With no rows, the step changes nothing.
  void stage(const Workplace& work, Team& team, uint64_t examples);
  void commit();
  // Makes the replica stand for all that the lanes have trained.
  virtual void rest(const Workplace& /*work*/) {}

  const cluster::LaneRange lanes;

 protected:
  // Each lane gets a copy of the parameters whose home in `own` is the workers.
  LaneState(const Options& options, Layout own, const std::vector<optim::Optimizer>& optimizers);

  // It must not wait for another worker.
  virtual void adopt(const Workplace& /*work*/, Footing /*footing*/) {}
  virtual void join(const Workplace& work) = 0;
  // The parts of `stage`, which write to the copies' shadows. `share` is a lane's share of the
  // step's rows. `combine` must not return before every worker has entered it.
  virtual void begin_step(const Workplace& /*work*/) {}
  virtual void advance_lane(const Workplace& work, size_t lane, double share) = 0;
  virtual void combine(const Workplace& work, double share) = 0;

  Replica& copy(size_t lane) { return copies_[lane - lanes.first]; }
  const Replica& copy(size_t lane) const { return copies_[lane - lanes.first]; }
  // Of that run of the gradients, into the first.
  void sum_gradients(const Workplace& work, Run run);
  static void await_others(const Workplace& work);

 private:
  const Layout layout_;
  std::deque<Replica> copies_;
  std::vector<backend::Array<float>> gradients_;
  std::vector<backend::Term> terms_;
  bool is_staged_ = false;
  bool changes_ = false;  // Of the staged step.
};

std::unique_ptr<LaneState> make_local_sgd(const LaneState::Options& options);
std::unique_ptr<LaneState> make_compressor(const LaneState::Options& options);

}  // namespace flotilla::train
