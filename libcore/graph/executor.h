#pragma once

#include <vector>

#include "graph/graph.h"
#include "tensor/buffer.h"

namespace flotilla::graph {

// Runs a graph on one batch at a time. It holds the activations, so each thread needs its own.
class Executor {
 public:
  Executor(const Graph& graph, const backend::Device& device);

  // The scores of each example. They last until the next call.
  ConstMatrix predict(const Feed& feed);

  // As `predict`, and adds the examples' losses to `loss`.
  ConstMatrix evaluate(const Feed& feed, double& loss);

  // Returns the loss summed over the examples, whose gradient it writes to `feed.d_weights` and
  // adds to `feed.d_rows`.
  double train(const Feed& feed);

 private:
  struct Slot {
    Buffer<float> values;
    Buffer<float> gradients;
    Matrix output;
    Gradient gradient;
    std::vector<ConstMatrix> inputs;
    std::vector<Gradient*> d_inputs;
  };

  Frame frame(const Feed& feed, size_t node);
  void forward(const Feed& feed);
  double compute_loss(const Feed& feed);

  const Graph& graph_;
  const backend::Device& device_;
  std::vector<Slot> slots_;  // One for each node.
  Buffer<float> scores_;
};

}  // namespace flotilla::graph
