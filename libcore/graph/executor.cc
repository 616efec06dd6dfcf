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
  choose_owners();
}

// A value lies within the output of its last reader, if that extends it. Its gradient is then whole
// before any other reader adds to it. A GPU's products take no matrix with gaps.
void Executor::choose_owners() {
  for (size_t node = 0; node < slots_.size(); ++node) slots_[node].owner = node;
  if (!device_.is_host()) return;
  std::vector<bool> is_read_later(slots_.size());
  for (size_t node = slots_.size() - 1; node > 0; --node) {
    const std::vector<size_t>& inputs = graph_.nodes()[node].inputs;
    for (size_t i = inputs.size(); i-- > 0;) {
      if (i == 0 && graph_.nodes()[node].op->extends_input() && !is_read_later[inputs[0]]) {
        slots_[inputs[0]].owner = slots_[node].owner;
      }
      is_read_later[inputs[i]] = true;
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
    if (slots_[number].owner != number) continue;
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
    const Slot& owner = slots_[slot.owner];
    const size_t stride = device_.padded(graph_.nodes()[slot.owner].shape.width);
    slot.output = {owner.values.data(), feed.examples, node.shape.width, stride};
    slot.gradient = {{owner.gradients.data(), feed.examples, node.shape.width, stride}};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      slot.inputs[i] = node.inputs[i] == 0 ? dense_input : slots_[node.inputs[i]].output;
    }
    if (feed.examples == 0) continue;
    node.op->forward(frame(feed, number));
    if (watcher_ != nullptr) watcher_->after_forward(number, frame(feed, number));
  }
  if (feed.loss == nullptr) return;
  const Slot& last = slots_.back();
  const std::vector<Head>& heads = graph_.signature().heads;
  for (size_t task = 0, first = 0; task < heads.size(); first += heads[task++].width) {
    const Head& head = heads[task];
    const float* labels = feed.examples > 0 ? feed.labels + task : nullptr;
    device_.loss(head.loss, last.output.slice(feed.examples > 0 ? first : 0, head.width),
                 {labels, heads.size(), feed.example_weights, head.factor, task > 0}, feed.loss,
                 last.gradient.matrix.slice(feed.examples > 0 ? first : 0, head.width));
  }
  if (watcher_ != nullptr) watcher_->after_loss(feed);
}

void Executor::predict(const Feed& feed, float* outputs) {
  forward(feed);
  if (feed.examples > 0)
    device_.copy(slots_.back().output, {outputs, feed.examples, graph_.signature().outputs()});
}

void Executor::begin(const Feed& feed) {
  forward(feed);
  if (feed.examples == 0) device_.zero({feed.d_weights, 1, graph_.layout().dense_size});
}

void Executor::backward(const Feed& feed, size_t node) {
  if (feed.examples == 0) return;
  graph_.nodes()[node].op->backward(frame(feed, node));
  if (watcher_ != nullptr) watcher_->after_backward(node, frame(feed, node));
}

void Executor::train(const Feed& feed) {
  begin(feed);
  for (size_t node = slots_.size() - 1; node > 0; --node) backward(feed, node);
}

}  // namespace flotilla::graph
