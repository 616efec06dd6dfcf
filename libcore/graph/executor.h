#pragma once

#include <vector>

#include "backend/array.h"
#include "graph/graph.h"

namespace flotilla::graph {

// Is told as soon as each op has been given to the device.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void after_forward(size_t node, const Frame& frame) = 0;
  virtual void after_loss(const Feed& feed) = 0;
  virtual void after_backward(size_t node, const Frame& frame) = 0;
};

// Runs a graph on one batch at a time. It holds the activations, so each thread needs its own.
class Executor {
 public:
  Executor(const Graph& graph, const backend::Device& device);

  // After this, no batch of up to `examples` rows makes the activations move.
  void reserve(size_t examples);

  // Sets each example's outputs of the last layer, and `feed.loss` unless it is null.
  void predict(const Feed& feed, float* outputs);

  // Sets `feed.loss`, whose gradient it writes to `feed.d_weights` and adds to `feed.d_rows`.
  void train(const Feed& feed);
  // The same in parts: `begin`, and then `backward` through every node from the last to 1.
  void begin(const Feed& feed);
  void backward(const Feed& feed, size_t node);

  void set_watcher(Watcher* watcher) { watcher_ = watcher; }
  // Of a layer, in the last batch.
  ConstMatrix output(size_t node) const { return slots_[node].output; }

 private:
  struct Slot {
    size_t owner = 0;  // The node whose memory it uses.
    backend::Array<float> values;
    backend::Array<float> gradients;
    Matrix output;
    Gradient gradient;
    std::vector<ConstMatrix> inputs;
    std::vector<Gradient*> d_inputs;
  };

  void choose_owners();
  Frame frame(const Feed& feed, size_t node);
  void forward(const Feed& feed);

  const Graph& graph_;
  const backend::Device& device_;
  std::vector<Slot> slots_;  // One for each node.
  size_t capacity_ = 0;
  Watcher* watcher_ = nullptr;
};

}  // namespace flotilla::graph
