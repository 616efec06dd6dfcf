#include "roles/job/forecast.h"

#include <algorithm>

#include "roles/job/sizing.h"
#include "roles/job/stages.h"

namespace flotilla::roles {
namespace {

// Measured on one core of a Zen 5: to parse and look up a cell, and to send or to take a message.
constexpr double kCellSeconds = 150e-9;
constexpr double kMessageSeconds = 25e-6;
// The share of its passes that is an op's forward one, which recomputation repeats.
constexpr double kForwardShare = 1.0 / 3;
// With no data to go by: the share of a batch's cells whose ids are distinct.
constexpr double kDistinctShare = 0.5;

// In seconds, for one step of one worker and for its part of the pservers' work.
struct StepCost {
  double compute = 0;  // On one thread.
  double serving = 0;
  double shard_traffic = 0;
  double allreduce_traffic = 0;
  double allreduces = 0;  // Their number.
  double copies = 0;      // What the traffic costs the cores.
};

class Forecaster {
 public:
  Forecaster(const Job& job, const Measures& measures)
      : job_(job),
        on_(measures),
        step_(job.strategy.step),
        stages_(count_stages(job, measures.workers)),
        ranks_(std::min(measures.workers / stages_, measures.lanes)),
        own_lanes_(std::ceil(1.0 * measures.lanes / ranks_)),
        rows_(job.trainer.lane_batch(measures.lanes)) {}

  Forecast run() {
    double slowest = 0;
    double work = 0;
    for (size_t stage = 0; stage < stages_; ++stage) {
      const StepCost cost = cost_of(job_of_stage(job_, job_.staging, stage), stage);
      slowest = std::max(slowest, seconds_of(cost));
      work += ranks_ * (cost.compute + cost.serving + cost.copies);
    }
    const double micro = own_lanes_ / threads() * step_.micro_batches * step_.batches();
    slowest *= (micro + stages_ - 1) / micro;
    if (stages_ > 1) slowest += (stages_ + 1) * on_.among_workers.round_trip;
    if (on_.shared_cores > 0 && !on_.on_gpus) slowest = std::max(slowest, work / on_.shared_cores);
    result_.examples_per_second = rows_ * on_.lanes / slowest;
    return result_;
  }

 private:
  double threads() const {
    if (on_.accelerators > 0) return 1.0 * on_.accelerators * on_.threads / ranks_;
    return own_lanes_ / std::ceil(own_lanes_ / on_.threads);
  }
  const Measures::Link& shard_link() const {
    return on_.servers > 0 ? on_.to_servers : on_.among_workers;
  }

  double row_seconds(size_t stage) const {
    const bool is_narrow = step_.amp && !on_.bf16_seconds.empty();
    const std::vector<double>& seconds = is_narrow ? on_.bf16_seconds : on_.node_seconds;
    double sum = 0;
    for (size_t node = 0; node < seconds.size(); ++node)
      sum += job_.staging.empty() || job_.staging[node] == stage ? seconds[node] : 0;
    return sum * (job_.strategy.passes.recomputes ? 1 + kForwardShare : 1);
  }

  // Seconds to update the dense parameters of a home, and to add up so many gradients of each.
  double update_seconds(const Job& job, Home home, double gradients) const {
    double floats = 0;
    for (size_t p = 0; p < job.optimizers.size(); ++p) {
      const Parameter& own = job.layout.parameters[p];
      if (!own.sparse && own.home == home)
        floats += own.size() * (1 + 2.0 * job.optimizers[p].state_size() + 3 * gradients);
    }
    return floats * sizeof(float) / on_.memory_bytes_per_second;
  }

  // The bytes of a worker's dense parameters, and in how many allreduces they go.
  std::pair<double, double> reduced(const Job& job) const {
    const collective::Options& options = job.strategy.allreduce;
    double bytes = 0;
    double count = 0;
    for (size_t p = 0; p < job.optimizers.size(); ++p) {
      const Parameter& own = job.layout.parameters[p];
      if (own.sparse || own.home != Home::kWorkers) continue;
      const double share =
          step_.compresses(own, job.optimizers[p]) ? (1 - step_.sparsities.back()) * on_.lanes : 1;
      bytes += share * own.size() * sizeof(float);
      ++count;
    }
    if (options.fuses_allreduces)
      count = std::min(count, std::ceil(bytes / options.bucket_megabytes / (1 << 20)));
    return {bytes, count};
  }

  void note_memory(double needed, double there, const char* role) {
    if (needed - there <= result_.missing_bytes) return;
    result_.missing_bytes = needed - there;
    result_.short_role = role;
  }

  StepCost cost_of(const Job& job, size_t stage) {
    IdCensus ids =
        stage == 0 ? IdCensus::at_worst(job.layout, static_cast<size_t>(rows_)) : IdCensus();
    for (IdCensus::Table& table : ids.tables) table = {kDistinctShare * table.in_batch, 0};
    if (ids.tables.size() == on_.tables.size()) ids.tables = on_.tables;
    ids.data_rows = static_cast<uint64_t>(rows_) * on_.lanes;
    const auto [worker, server] = estimate_needs(
        job, {ranks_, on_.servers, on_.lanes, on_.threads, on_.on_gpus, stage, stages_}, ids);
    if (!on_.on_gpus) note_memory(worker.memory, on_.worker_memory, "worker");
    if (on_.on_gpus) note_memory(worker.device_memory, on_.gpu_memory, "GPU");
    note_memory(server.memory, on_.server_memory, "pserver");

    const auto [bytes, count] = reduced(job);
    const double pieces = own_lanes_ * step_.micro_batches * step_.batches();
    const double cells = own_lanes_ * rows_ * job_.layout.sparse_columns * kCellSeconds;
    StepCost cost{.compute = own_lanes_ * rows_ * row_seconds(stage) + cells / 2 +
                             update_seconds(job, Home::kWorkers, step_.dgc ? 6 * pieces : pieces),
                  .serving = stage == 0 ? cells / 2 : 0};
    cost.serving += job.strategy.sync ? update_seconds(job, Home::kShards, ranks_) / ranks_
                                      : update_seconds(job, Home::kShards, 1) * own_lanes_;
    const double allreduced = ranks_ > 1 ? 2 * bytes * (1 - 1.0 / ranks_) : 0;
    const double crossing = own_lanes_ * rows_ * sizeof(float) *
                            (job.graph->imports().width + job.graph->exports().width);
    cost.allreduces = ranks_ > 1 && count > 0 ? count + 1 : 0;
    cost.allreduce_traffic = (allreduced + crossing) / on_.among_workers.bytes_per_second;
    if (job.layout.has_any(Home::kShards) && on_.servers > 0) {
      // An asynchronous job sends while it receives.
      const double moved = job.strategy.sync ? server.sent + server.received
                                             : std::max(server.sent, server.received);
      cost.shard_traffic = moved / shard_link().bytes_per_second;
    } else if (job.layout.has_any(Home::kShards)) {
      double rows = 0;
      for (size_t t = 0; t < ids.tables.size(); ++t)
        rows += ids.tables[t].in_batch * (job.layout.tables[t].width + 2) * sizeof(float);
      cost.shard_traffic =
          2 * own_lanes_ * rows * (1 - 1.0 / on_.workers) / shard_link().bytes_per_second;
    }
    const double served = on_.servers * (server.sent + server.received) / ranks_;
    cost.copies = 4 * (allreduced + crossing + served) / on_.memory_bytes_per_second +
                  4 * (cost.allreduces + own_lanes_ * (1 + on_.servers)) * kMessageSeconds;
    return cost;
  }

  // All but the last allreduce may overlap with the backward pass.
  double seconds_of(const StepCost& cost) const {
    const double compute = cost.compute / threads();
    const double serving = on_.servers > 0 ? cost.serving * ranks_ / on_.servers : cost.serving;
    const double trip = job_.layout.has_any(Home::kShards) ? shard_link().round_trip : 0;
    if (!job_.strategy.sync)
      return std::max({compute, serving, cost.shard_traffic, own_lanes_ / threads() * trip});
    const double reducing =
        cost.allreduce_traffic + cost.allreduces * (on_.among_workers.round_trip + kMessageSeconds);
    const double hidden = (1 - kForwardShare) * compute;
    const double last = reducing / std::max(1.0, cost.allreduces - 1);
    const double exposed =
        cost.allreduces > 0 ? std::max(reducing - hidden, last) : std::max(0.0, reducing - compute);
    return compute + serving + cost.shard_traffic + 2 * trip + exposed;
  }

  const Job& job_;
  const Measures& on_;
  const train::StepOptions& step_;
  const size_t stages_;
  const size_t ranks_;
  const double own_lanes_;
  const double rows_;
  Forecast result_;
};

}  // namespace

Forecast forecast(const Job& job, const Measures& measures) {
  return Forecaster(job, measures).run();
}

}  // namespace flotilla::roles
