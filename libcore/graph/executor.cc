#include "graph/executor.h"

#include <fmt/core.h>

#include "base/text.h"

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

void Executor::reserve(size_t examples) {
  if (examples <= capacity_) return;
  for (size_t number = 1; number < slots_.size(); ++number) {
    const Graph::Node& node = graph_.nodes()[number];
    const size_t size = examples * device_.padded(node.shape.width);
    const std::string what =
        fmt::format("the layer {} ({} rows of {})", quote(node.name), examples, node.shape.width);
    slots_[number].values.reserve(device_, size, "the output of " + what);
    slots_[number].gradients.reserve(device_, size, "the gradient of " + what);
  }
  capacity_ = examples;
}

void Executor::forward(const Feed& feed) {
  reserve(feed.examples);
  const ConstMatrix dense_input{feed.dense_input, feed.examples, graph_.signature().dense_width};
  for (size_t number = 1; number < slots_.size(); ++number) {
    const Graph::Node& node = graph_.nodes()[number];
    Slot& slot = slots_[number];
    const size_t stride = device_.padded(node.shape.width);
    slot.output = {slot.values.data(), feed.examples, node.shape.width, stride};
    slot.gradient = {{slot.gradients.data(), feed.examples, node.shape.width, stride}};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      slot.inputs[i] = node.inputs[i] == 0 ? dense_input : slots_[node.inputs[i]].output;
    }
    if (feed.examples > 0) node.op->forward(frame(feed, number));
  }
  if (feed.loss == nullptr) return;
  const Slot& last = slots_.back();
  device_.loss(graph_.signature().loss, last.output, feed.labels, feed.loss, last.gradient.matrix);
}

void Executor::predict(const Feed& feed, float* scores) {
  forward(feed);
  device_.scores(graph_.signature().loss, slots_.back().output,
                 {scores, feed.examples, graph_.signature().outputs});
}

void Executor::begin(const Feed& feed) {
  forward(feed);
  if (feed.examples == 0) device_.zero({feed.d_weights, 1, graph_.layout().dense_size});
}

void Executor::backward(const Feed& feed, size_t node) {
  if (feed.examples > 0) graph_.nodes()[node].op->backward(frame(feed, node));
}

void Executor::train(const Feed& feed) {
  begin(feed);
  for (size_t node = slots_.size() - 1; node > 0; --node) backward(feed, node);
}

}  // namespace flotilla::graph
