// The fields of a job's `strategy` that change how its graph runs.
#pragma once

#include <string>
#include <vector>

#include "config/section.h"
#include "graph/graph.h"

namespace flotilla::graph {

struct Passes {
  void declare(config::Section& section);
  // Checks the fields against each other and the graph. `source` is the strategy as it was written.
  void resolve(const config::Value& source, const Graph& graph);

  bool fuses_additions = false;
  bool fuses_batch_norms = false;
  bool fuses_depthwise = false;
  bool fuses_chains = false;
  bool works_in_place = false;
  bool recomputes = false;
  std::vector<std::string> checkpoints;
  bool syncs_batch_norm = false;
  bool is_sequential = false;
  int64_t threads = 1;

  // These follow from the rest of the job.
  backend::Precision precision = backend::Precision::kFloat;
  bool has_stale_weights = false;  // Other updates may come between a pull and its push.
  std::vector<size_t> watched;     // Nodes whose outputs are read after the passes.
  std::vector<size_t> checkpoint_nodes;
};

// The graph's nodes, with the same numbers. A fused op takes the place of its last part.
std::vector<Node> fuse(const Graph& graph, const Passes& passes);

// For each node, whether the forward pass keeps its output, so that the rest can be computed again
// in about so many stretches.
std::vector<bool> choose_checkpoints(const std::vector<Node>& nodes, size_t stretches);

// What the passes that are on do, one after another.
struct PassEffect {
  std::string field;  // Empty for the graph as it was written.
  size_t ops = 0;     // Those that are done again count twice.
  uint64_t activation_bytes = 0;
  std::string remark;
  bool is_idle = false;
};
std::vector<PassEffect> measure_passes(const Graph& graph, const Passes& passes, size_t examples);

}  // namespace flotilla::graph
