#pragma once

#include <deque>

#include "base/team.h"
#include "train/workplace.h"

namespace flotilla::train {

// What each of a worker's lanes keeps for itself from step to step. It stands between the lanes'
// dense gradients and the replica's update, in place of the allreduce. No other worker has a copy.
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

  // Empty from `take` until `commit`, and so for good if that step fails.
  cluster::LaneRange held_lanes() const { return is_whole_ ? lanes : cluster::LaneRange(); }
  void give_pieces(const table::PieceSink& sink, Pulse& pulse);
  // It skips what is not of its lanes.
  void absorb(const table::Piece& piece);
  void count(Counters& counters) const;

  // All workers call `start`, `take` and `rest` together. This one is for each formation.
  virtual void start(const Workplace& work, bool is_new) = 0;
  virtual const float* weights(const Workplace& work, size_t /*lane*/) const {
    return work.replica->weights();
  }
  float* gradient(size_t lane) const { return gradients_[lane - lanes.first].data(); }
  // Takes the gradients of a step of so many rows in all. It leaves the replica's in the first.
  void take(const Workplace& work, Team& team, uint64_t examples);
  void commit() { is_whole_ = true; }
  // Makes the replica stand for all that the lanes have trained.
  virtual void rest(const Workplace& /*work*/) {}

 protected:
  // Each lane gets a copy of the parameters whose home in `own` is the workers.
  LaneState(const Options& options, Layout own, const std::vector<optim::Optimizer>& optimizers);

  // The parts of `take`. `share` is a lane's share of the step's rows.
  virtual void begin_step(const Workplace& /*work*/) {}
  virtual void advance_lane(const Workplace& work, size_t lane, double share) = 0;
  virtual void combine(const Workplace& work, double share) = 0;

  Replica& copy(size_t lane) { return copies_[lane - lanes.first]; }
  const Replica& copy(size_t lane) const { return copies_[lane - lanes.first]; }
  // Of that run of the gradients, into the first.
  void sum_gradients(const Workplace& work, Run run);

  const cluster::LaneRange lanes;

 private:
  const Layout layout_;
  std::deque<Replica> copies_;
  std::vector<backend::Array<float>> gradients_;
  std::vector<backend::Term> terms_;
  bool is_whole_ = true;
};

std::unique_ptr<LaneState> make_local_sgd(const LaneState::Options& options);
std::unique_ptr<LaneState> make_compressor(const LaneState::Options& options);

}  // namespace flotilla::train
