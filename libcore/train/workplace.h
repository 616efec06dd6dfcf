#pragma once

#include "cluster/placement.h"
#include "collective/reducer.h"
#include "collective/stage_links.h"
#include "data/lane_stream.h"
#include "graph/schedule.h"
#include "ps/client.h"
#include "train/evaluation_options.h"
#include "train/exchange_options.h"
#include "train/gate.h"
#include "train/replica.h"
#include "train/step_options.h"
#include "train/tally.h"
#include "train/watch_options.h"

namespace flotilla::train {

struct Accelerators;
class Dumper;
class LaneState;
class Profiler;

// What a worker brings to every pass.
struct Workplace {
  const graph::Graph& graph;
  const graph::Schedule& training;
  const graph::Schedule& evaluating;
  const Layout& layout;  // With each parameter's home.
  const backend::Device& device;
  Pulse& pulse;
  Tally& tally;
  const optim::Program& program;
  const ExchangeOptions& exchange;
  const StepOptions& step;
  const WatchOptions& watch;
  const EvaluationOptions& evaluation;
  Counters& counters;  // Whoever writes to it keeps its own threads apart.
  optim::Horizon horizon;
  ps::Client* client = nullptr;            // Null if no parameter lives in shards.
  Replica* replica = nullptr;              // Null if none lives on workers.
  collective::Reducer* reducer = nullptr;  // Null too if no other worker has a replica.
  ps::Client* puller = nullptr;            // Null unless dense pulls have connections of their own.
  Dumper* dumper = nullptr;                // Both are null unless the job asks for them.
  Profiler* profiler = nullptr;
  LaneState* lane_state = nullptr;             // Null if lanes have none.
  collective::StageLinks* stages = nullptr;    // Null unless the job is a pipeline.
  const Accelerators* accelerators = nullptr;  // If not null, the schedules have only lookups.
  size_t lanes = 1;                            // Of the whole job.
  cluster::LaneRange own_lanes;
  size_t threads = 1;  // They compute, or beside a GPU they parse.
  bool synchronous = true;
  // Told of a fault before connections close, which peers would otherwise report in its place.
  std::function<void(const std::exception&)> on_fault;

  // Of a pipeline's stages, the first counts the rows, and the last has the outputs.
  bool counts_rows() const { return stages == nullptr || stages->place().is_first(); }
  bool has_outputs() const { return stages == nullptr || stages->place().is_last(); }
  backend::GpuTables* gpu_tables() const {
    return replica != nullptr ? replica->tables() : nullptr;
  }
};

// One pass over some data: which rows, in what order, and for how many steps.
struct Pass {
  const data::Dataset& dataset;
  data::Order order;
  uint64_t steps = 0;
  data::LaneStream::OnBadRow on_bad_row;
  std::vector<uint64_t> from;  // For each of the job's lanes, its first step.
  // Each lane's batches up to here are half applied, and so pass even a closed gate.
  std::vector<uint64_t> furthest;
  Gate* gate = nullptr;  // Null if nothing holds the pass up.
  double patience_seconds = 0;
  uint64_t first_step = 0;  // The job's step at which the order starts.
};

}  // namespace flotilla::train
