#pragma once

#include "graph/passes.h"
#include "graph/steps.h"

namespace flotilla::graph {

// A graph after its passes: which op runs when, and where each value lies. Threads share it.
class Schedule {
 public:
  // To train. The graph must outlive it.
  Schedule(const Graph& graph, const Passes& passes, const backend::Device& device);
  // To compute the output of a node, by default the last, and with that one the loss. It is
  // all in floats.
  static Schedule forward(const Graph& graph, Passes passes, const backend::Device& device,
                          std::optional<size_t> output = std::nullopt);

  const Graph& graph() const { return *graph_; }
  const Passes& passes() const { return passes_; }
  bool trains() const { return trains_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Traits>& traits() const { return traits_; }
  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<Slot>& slots() const { return slots_; }
  size_t output_node() const { return output_; }
  // The slot of that node or of a watched one.
  size_t value_of(size_t node) const { return values_[node]; }

  // So many first steps, which make whole waves, complete the dense gradient from this offset on.
  size_t steps_to_settle(size_t offset) const;
  // The steps before it are the forward pass.
  size_t loss_step() const;
  size_t end_of_wave(size_t step) const;
  // Whether the rows of different lanes must not share a batch.
  bool keeps_lanes_apart() const;
  bool draws() const;

  // Slots lie as for so many examples, and after them each node's notes.
  static size_t rows_for(size_t examples) { return (examples + 15) / 16 * 16; }
  size_t floats(size_t examples) const { return notes_start(nodes_.size(), examples); }
  size_t notes_start(size_t node, size_t examples) const;

  size_t ops() const;
  size_t meetings() const;
  size_t most_at_once() const;
  std::vector<std::string> kept_names() const;

 private:
  class Writer;

  Schedule(const Graph& graph, Passes passes, const backend::Device& device, bool trains,
           size_t output);
  void lay_out(const backend::Device& device, std::vector<bool> kept);

  const Graph* graph_;
  Passes passes_;
  bool trains_;
  size_t output_;
  std::vector<Node> nodes_;
  std::vector<Traits> traits_;
  std::vector<size_t> note_takers_;
  std::vector<bool> kept_;
  std::vector<Step> steps_;
  std::vector<Slot> slots_;
  std::vector<size_t> values_;
  size_t width_ = 0;
};

}  // namespace flotilla::graph
