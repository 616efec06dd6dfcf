// A stage of a pipeline as a graph of its own.
#include <algorithm>

#include "graph/graph.h"

namespace flotilla::graph {
namespace {

class ImportOp final : public Op {
 public:
  ImportOp(size_t first, size_t stride, bool has_gradient)
      : first_(first), stride_(stride), has_gradient_(has_gradient) {}

  Traits traits() const override { return {.passes_gradient = has_gradient_}; }

  void forward(const Frame& frame) const override {
    frame.device.copy(
        {frame.feed.border.in + first_, frame.output.rows, frame.output.columns, stride_},
        frame.output);
  }

  void backward(const Frame& frame) const override {
    const Matrix dy = frame.d_output;
    frame.device.copy(dy, {frame.feed.border.d_in + first_, dy.rows, dy.columns, stride_});
  }

 private:
  const size_t first_;
  const size_t stride_;
  const bool has_gradient_;
};

// Its own output is not used.
class ExportOp final : public Op {
 public:
  explicit ExportOp(size_t stride) : stride_(stride) {}

  Traits traits() const override { return {.kept_inputs = 0}; }

  void forward(const Frame& frame) const override {
    float* to = frame.feed.border.out;
    for (const ConstMatrix x : frame.inputs)
      frame.device.copy(x, {std::exchange(to, to + x.columns), x.rows, x.columns, stride_});
  }

  void backward(const Frame& frame) const override {
    const float* from = frame.feed.border.d_out;
    for (size_t i = 0; i < frame.inputs.size(); from += frame.inputs[i++].columns) {
      if (Gradient* dx = frame.d_inputs[i])
        dx->add(frame.device, {from, dx->matrix.rows, dx->matrix.columns, stride_});
    }
  }

 private:
  const size_t stride_;
};

}  // namespace

// Every stage reads the data, so the dense input never crosses.
Graph::Crossing Graph::crossing_into(const Staging& staging, size_t number) const {
  std::vector<bool> crosses(nodes_.size());
  for (size_t node = 1; node < nodes_.size(); ++node) {
    for (const size_t input : nodes_[node].inputs)
      crosses[input] = crosses[input] || (staging[input] < number && staging[node] >= number);
  }
  Crossing found;
  for (size_t node = 1; node < nodes_.size(); ++node) {
    if (!crosses[node]) continue;
    found.nodes.push_back(node);
    found.width += nodes_[node].shape.width;
  }
  return found;
}

Graph Graph::stage(const Staging& staging, size_t number) const {
  Graph own = *this;
  own.imports_ = crossing_into(staging, number);
  own.exports_ = crossing_into(staging, number + 1);
  std::vector<bool> has_gradient(nodes_.size());
  for (size_t node = 1; node < nodes_.size(); ++node) {
    const Node& each = nodes_[node];
    has_gradient[node] =
        !each.parameters.empty() || each.op->traits().looks_up() ||
        std::ranges::any_of(each.inputs, [&](size_t input) -> bool { return has_gradient[input]; });
    if (staging[node] != number) own.nodes_[node] = {};
  }
  size_t first = 0;
  for (const size_t node : own.imports_.nodes) {
    own.nodes_[node] = {nodes_[node].name + "/import",
                        std::make_shared<ImportOp>(first, own.imports_.width, has_gradient[node]),
                        {},
                        nodes_[node].shape};
    first += nodes_[node].shape.width;
  }
  if (number < staging.back())
    own.nodes_.push_back(
        {"export", std::make_shared<ExportOp>(own.exports_.width), own.exports_.nodes, {1}});
  own.keep_own_parameters(number == 0);
  return own;
}

void Graph::keep_own_parameters(bool has_tables) {
  std::vector<bool> is_used(layout_.parameters.size());
  for (const Node& node : nodes_) {
    for (const size_t p : node.parameters) is_used[p] = true;
  }
  layout_.dense_size = 0;
  for (size_t p = 0; p < is_used.size(); ++p) {
    Parameter& each = layout_.parameters[p];
    if (each.sparse ? !has_tables : !is_used[p]) each.home = Home::kElsewhere;
    if (!each.sparse) each.offset = layout_.dense_size;
    if (is_used[p]) layout_.dense_size += each.run().size;
  }
  layout_.dense_size = std::max<size_t>(layout_.dense_size, 1);  // So that no array is null.
  if (!has_tables) layout_.sparse_columns = layout_.most_items = 0;
}

}  // namespace flotilla::graph
