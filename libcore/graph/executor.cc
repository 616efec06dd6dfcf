#include "graph/executor.h"

namespace flotilla::graph {

Executor::Executor(const Graph& graph, const backend::Device& device)
    : graph_(graph), device_(device), slots_(graph.nodes().size()) {
  for (size_t node = 1; node < slots_.size(); ++node) {
    for (const size_t input : graph.nodes()[node].inputs) {
      slots_[node].inputs.emplace_back();
      slots_[node].d_inputs.push_back(input == 0 ? nullptr : &slots_[input].gradient);
    }
  }
}

Frame Executor::frame(const Feed& feed, size_t node) {
  const Slot& slot = slots_[node];
  return {device_, feed, slot.inputs, slot.output, slot.d_inputs, slot.gradient.matrix};
}

void Executor::forward(const Feed& feed) {
  const ConstMatrix dense_input{feed.dense_input, feed.examples, graph_.signature().dense_width};
  for (size_t number = 1; number < slots_.size(); ++number) {
    const Graph::Node& node = graph_.nodes()[number];
    Slot& slot = slots_[number];
    slot.values.reset(feed.examples * node.shape.width);
    slot.gradients.reset(slot.values.size());
    slot.output = {slot.values.data(), feed.examples, node.shape.width};
    slot.gradient = {{slot.gradients.data(), feed.examples, node.shape.width}};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      slot.inputs[i] = node.inputs[i] == 0 ? dense_input : slots_[node.inputs[i]].output;
    }
    if (feed.examples > 0) node.op->forward(frame(feed, number));
  }
}

double Executor::compute_loss(const Feed& feed) {
  const Slot& last = slots_.back();
  return device_.loss(graph_.signature().loss, last.output, feed.labels, last.gradient.matrix);
}

ConstMatrix Executor::predict(const Feed& feed) {
  forward(feed);
  scores_.reset(slots_.back().values.size());
  const Matrix scores{scores_.data(), feed.examples, graph_.signature().outputs};
  device_.scores(graph_.signature().loss, slots_.back().output, scores);
  return scores;
}

ConstMatrix Executor::evaluate(const Feed& feed, double& loss) {
  const ConstMatrix scores = predict(feed);
  loss += compute_loss(feed);
  return scores;
}

double Executor::train(const Feed& feed) {
  if (feed.examples == 0) {
    device_.zero({feed.d_weights, 1, graph_.layout().dense_size});
    return 0;
  }
  forward(feed);
  const double loss = compute_loss(feed);
  for (size_t node = slots_.size() - 1; node > 0; --node) {
    graph_.nodes()[node].op->backward(frame(feed, node));
  }
  return loss;
}

}  // namespace flotilla::graph
