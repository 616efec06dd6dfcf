#pragma once

#include <array>
#include <deque>
#include <optional>

#include "base/team.h"
#include "train/computer.h"
#include "train/exchange.h"
#include "train/metrics.h"
#include "train/norms.h"
#include "train/pace.h"
#include "train/profiler.h"

namespace flotilla::train {

// Threads that take lanes through rounds together. A round is one pull, compute, push and commit.
//
// In lockstep, which is synchronous training, a round holds a batch of each of the worker's lanes,
// and is pulled once the last has been committed. Otherwise a round is one batch, and three are
// under way: one being pulled, one computed and one pushed. With accelerators several are being
// computed. A GPU has one crew of one thread.
class Crew {
 public:
  struct Options {
    std::vector<size_t> lanes;
    size_t threads = 1;
    bool lockstep = false;
    std::optional<uint64_t> evaluates_at;  // Unset when training.
    size_t number = 0;                     // Among the worker's crews.
  };

  // Each round has its own dense weights and gradient, so over 512 MiB of those there is only one.
  static size_t rounds_under_way(const Layout& layout, bool on_host, bool lockstep);

  Crew(const Workplace& work, const Pass& pass, const Options& options,
       std::unique_ptr<Exchange> exchange);
  // Returns once the pass is over or its gate is closed, with no round under way. It may be called
  // again.
  void run();
  uint64_t rounds_done() const { return done_; }
  // Adds what is new.
  void count(Counters& counters);
  Metrics& metrics() { return metrics_; }

 private:
  // What a round replays, with one copy of the replica live.
  struct Recordings {
    std::vector<backend::Recording> passes;
    std::vector<backend::Recording> early_updates;  // For each bucket.
    backend::Recording check;
    backend::Recording update;
  };
  struct Round {
    std::deque<Task> tasks;
    std::vector<backend::Term> gradients;   // One for each task.
    backend::Mirror<float> weights;         // Empty if all dense weights are in the replica.
    const float* shared_weights = nullptr;  // If not null, they stand for `weights`.
    bool wants_weights = true;
    bool is_received = false;
    ps::Client::Ticket ticket;
    backend::Mark ready;  // Its inputs are on the device.
    backend::Mark done;   // Its results are on the host.
    backend::Array<uint32_t> veto;
    std::array<Recordings, 2> recordings;
  };

  bool trains() const { return !options_.evaluates_at; }
  // Whether rounds are parked while accelerators have them.
  bool parks() const { return work_.accelerators != nullptr && !options_.lockstep; }
  bool reduces() const { return trains() && work_.reducer != nullptr; }
  Round& round(size_t number) { return rounds_[number % rounds_.size()]; }
  Recordings& recordings(Round& round) const;

  Profiler::Span timed(Profiler::Label phase) const {
    return {trains() ? work_.profiler : nullptr, options_.number, phase};
  }

  void run_rounds();
  static data::Account account_of(const Round& round);
  bool load(Round& round);
  void pull(Round& round);
  void receive(Round& round);
  void send_ahead();
  void compute(Round& round);
  void set_scale(Round& round) const;
  bool has_overflowed(const Round& round) const;
  void on_reduced(const backend::Device& queue, size_t bucket);
  void sum_dense(std::span<backend::Term> terms, const std::vector<Run>& runs);
  void push(Round& round);
  void commit(Round& round);
  void check_gradients(Round& round);
  void record(const Round& round, const data::Account& account, bool skips);
  void update_replica(Round& round);
  void report(Round& round);
  void confirm(Round& round);
  void retire(Round& round);
  void end_run();

  const Workplace& work_;
  const Layout& layout_;
  const backend::Device& device_;
  const Options options_;
  Gate* const gate_;
  const uint64_t full_step_;  // The examples in a synchronous step with no short batch.
  const float batch_rows_;
  const std::optional<optim::LossScaling> scaling_;
  LaneState* const lane_state_;
  const std::vector<Run> pulled_runs_;
  const std::unique_ptr<backend::Device> copies_;  // The queue that brings inputs in.
  Team team_;
  std::deque<Feeder> feeders_;  // One for each member of the team.
  Computer computer_;
  std::deque<Round> rounds_;
  const std::unique_ptr<Exchange> exchange_;
  Pace pace_;
  Norms norms_;
  std::vector<uint64_t> stats_;
  backend::Array<uint32_t> veto_;  // Set for good once a gradient in the replica is not finite.
  const collective::Reducer::Reduced reduced_;
  Round* reducing_ = nullptr;
  size_t loaded_ = 0;  // All three count rounds.
  size_t sent_ = 0;
  size_t done_ = 0;
  wire::ProgressT unreported_;
  int64_t run_rounds_ = 0;  // That are in it.
  uint64_t runs_ = 0;
  Metrics metrics_;
};

}  // namespace flotilla::train
