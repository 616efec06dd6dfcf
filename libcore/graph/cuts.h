// Where a graph is cut into the stages of a pipeline. Tables are looked up in the first.
#pragma once

#include "base/pulse.h"
#include "graph/passes.h"

namespace flotilla::graph {

// As `Graph::written_staging`. Throws InputError at the one of `layers` that is wrong.
Staging read_staging(const Graph& graph, const config::Value& layers);

// Each of these layers begins a stage. Throws InputError at `source`.
Staging staging_at(const Graph& graph, const std::vector<std::string>& layers,
                   const config::Value& source);
// The reverse, for a staging that `choose_staging` has made.
std::vector<std::string> cuts_of(const Graph& graph, const Staging& staging);

// The lookups in one stage, and all else in a second.
Staging lookups_apart(const Graph& graph);

// Cuts fall between layers, and never between two that share a parameter.
size_t most_stages(const Graph& graph);

// For each node, the seconds of its two passes over so many rows. It holds one op at a time.
std::vector<double> measure_costs(const Graph& graph, const Passes& passes,
                                  const backend::Device& device, size_t rows, Pulse& pulse);

struct Costs {
  std::vector<double> seconds;  // Both for each node.
  std::vector<double> bytes;
  double room = 0;  // The bytes that a stage may have.
};
// The cut whose slowest stage is quickest, among those that lack the least room.
Staging choose_staging(const Graph& graph, const Costs& costs, size_t stages);

// The names of each stage's layers.
std::vector<std::vector<std::string>> layers_by_stage(const Graph& graph, const Staging& staging);

}  // namespace flotilla::graph
