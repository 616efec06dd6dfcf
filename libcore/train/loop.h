// The one loop that trains and evaluates: take batches, pull, compute, push.
#pragma once

#include "graph/graph.h"
#include "ps/client.h"
#include "train/feeder.h"
#include "train/metrics.h"
#include "train/tally.h"

namespace flotilla::train {

// What a worker brings to every pass.
struct Workplace {
  const graph::Graph& graph;
  const backend::Device& device;
  ps::Client& client;
  Pulse& pulse;
  Tally& tally;
  size_t lanes = 1;  // Of the whole job.
  cluster::LaneRange own_lanes;
  size_t threads = 1;
  bool synchronous = true;
};

// Both return when the worker's lanes are at the end of the pass. If they throw, the client has
// been aborted.

// On return every gradient of this worker has been applied.
void train(const Workplace& workplace, const Pass& pass);

// It neither creates nor changes a row. `trained_steps` is the step at which the model stands.
Metrics evaluate(const Workplace& workplace, const Pass& pass, uint64_t trained_steps);

}  // namespace flotilla::train
