#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "backend/array.h"
#include "backend/gpu.h"
#include "base/counters.h"
#include "base/pulse.h"
#include "data/ledger.h"
#include "table/piece.h"

namespace flotilla::train {

// The parameters whose home is the workers, with their optimizers' state, on this worker's device.
class Replica {
 public:
  struct Options {
    std::vector<optim::Optimizer> optimizers;  // For each parameter.
    // Whether updates go to a second copy, and so take effect only at `commit`.
    bool has_shadow = false;
    std::unique_ptr<backend::GpuTables> tables;  // Null unless they live here.
    bool fuses_updates = false;
  };

  Replica(const Layout& layout, const backend::Device& device, Options options);

  // The store must hold all shards of this home. Both wait for the device, and the first takes
  // the state too if the store has any.
  void read_from(table::Store& store, Pulse& pulse);
  void write_to(table::Store& store, Pulse& pulse);

  // The same with the optimizers' state. `absorb` skips what has another home.
  void give_pieces(const table::PieceSink& sink, Pulse& pulse);
  void write_whole_to(table::Store& store, Pulse& pulse);
  void absorb(const table::Piece& piece);
  // The weights, and then each plane of state.
  std::vector<float*> planes() const;

  const data::Ledger& ledger() const { return ledger_; }
  void adopt(data::Ledger ledger) { ledger_ = std::move(ledger); }
  // Adds a batch of one lane, or else a step of all.
  void record(std::optional<size_t> lane, const data::Account& account,
              std::span<const uint64_t> stats);

  void advance_scale(const optim::LossScaling& rule, bool has_overflowed) {
    ledger_.loss_scale.advance(rule, has_overflowed);
  }

  // In the layout of all dense weights, with gaps where the others are.
  float* weights() const { return copies_[live_].weights.data(); }
  float* state() const { return copies_[live_].state.data(); }
  // Where `update` writes them.
  float* next_weights() const { return copies_[next()].weights.data(); }
  float* next_state() const { return copies_[next()].state.data(); }
  // Which copy `weights` is. It changes only if there is a shadow.
  size_t live_copy() const { return live_; }
  bool has_shadow() const { return options_.has_shadow; }
  backend::GpuTables* tables() const { return options_.tables.get(); }
  const std::vector<Run>& runs() const { return runs_; }

  // A step is `prepare`, `measure` and `settle` for each stage of norms, `update` of each part, and
  // `commit`. The gradient sums `examples` rows, and comes after all in `before`.
  void prepare(const backend::Device& queue, double examples, const optim::Horizon& horizon,
               const data::Ledger& before);
  // Adds the dense parameters' part to `sums`, and so waits for the device.
  void measure(optim::Stage stage, const float* gradient, optim::Sums& sums);
  void measure_tables(const backend::GpuTables::Batch& batch, const float* d_rows,
                      optim::Sums& sums);
  void settle(optim::Stage stage, const optim::Sums& totals);
  void update(const backend::Device& queue, Run part, const float* gradient,
              const uint32_t* veto) const;
  void commit(bool updated_early);
  // Its calls of the optimizer, and the steps that needed none after the last bucket had arrived.
  void count(Counters& counters) const;
  const optim::Program& program() const { return program_; }
  // What `prepare` worked out for each parameter, on the device.
  const optim::Update* updates() const { return updates_.data(); }

 private:
  struct Copy {
    backend::Array<float> weights;
    backend::Array<float> state;  // Plane after plane, each as long as the weights.
  };
  // Neighbours that have the same optimizer are updated as one.
  struct Stretch {
    Run run;
    size_t parameter;
  };

  size_t next() const { return has_shadow() ? 1 - live_ : live_; }
  backend::Planes planes_of(size_t copy, size_t offset) const;
  void upload_updates(const backend::Device& queue);

  const Layout& layout_;
  const backend::Device& device_;
  const Options options_;
  const std::vector<Run> runs_;
  std::vector<Stretch> stretches_;
  size_t state_planes_ = 0;
  std::array<Copy, 2> copies_;
  size_t live_ = 0;
  data::Ledger ledger_;
  uint64_t early_commits_ = 0;
  mutable std::atomic<uint64_t> calls_ = 0;
  optim::Program program_;
  backend::Array<optim::Update> updates_;
  backend::Mirror<optim::Squares> squares_;
  backend::Mirror<float> row_squares_;
};

}  // namespace flotilla::train
