#include "graph/graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace flotilla::graph {
namespace {

// The keys that every layer has.
struct LayerOptions {
  void declare(config::Section& section) {
    std::vector<std::string> types;
    for (const OpType& known : op_types()) types.push_back(known.name);
    section.add("name", name, "Letters, digits, `_` and `-`. Unset: its type and its number.");
    section.choice("type", type, types, "The op. Every layer must give it.").no_default();
    section.add("input", inputs,
                "Earlier layers, or `dense_input` for the dense columns. Unset: the layer before.");
  }

  std::optional<std::string> name;
  size_t type = 0;
  std::optional<std::vector<std::string>> inputs;
};

bool is_layer_name(const std::string& name) {
  return !name.empty() && std::all_of(name.begin(), name.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  });
}

}  // namespace

Graph::Graph(const config::Value& layers, Signature signature) : signature_(std::move(signature)) {
  if (!layers.is_list() || layers.items.empty()) {
    layers.fail("expected a list of layers; `ms-sched check` prints a preset's as an example");
  }
  layout_.sparse_columns = signature_.sparse_columns.size();
  layout_.most_items = signature_.sparse_columns.empty() ? 0 : signature_.most_items;
  nodes_.push_back({kDenseInput, nullptr, {}, {signature_.dense_width}});
  for (const config::Value& spec : layers.items) add_layer(spec);
  check_output(layers);
}

void Graph::add_layer(const config::Value& spec) {
  if (spec["type"].is_null()) spec.fail("a layer needs a type, as in {type: dense, units: 64}");
  LayerOptions options;
  config::Section section;
  options.declare(section);
  section.read(config::Value::map().set("type", spec["type"]));
  const OpType& type = op_types()[options.type];
  std::unique_ptr<Op> op = type.make();
  op->declare(section);
  section.read(spec);

  const std::string name = options.name.value_or(type.name + std::to_string(nodes_.size()));
  if (!is_layer_name(name)) spec["name"].fail("use only letters, digits, '_' and '-'");
  if (std::any_of(nodes_.begin(), nodes_.end(), [&](const Node& n) { return n.name == name; })) {
    spec.fail(fmt::format("the name {} is taken; give this layer another", quote(name)));
  }
  options.name = name;
  if (!options.inputs && type.least_inputs > 0) options.inputs = {{nodes_.back().name}};

  std::vector<size_t> inputs;
  std::vector<Shape> shapes;
  for (const std::string& input : options.inputs.value_or(std::vector<std::string>())) {
    inputs.push_back(find_input(spec, input));
    shapes.push_back(nodes_[inputs.back()].shape);
  }
  if (inputs.size() < type.least_inputs || inputs.size() > type.most_inputs) {
    const bool few = inputs.size() < type.least_inputs;
    spec.fail(fmt::format("{} takes at {} {}, not {}", type.name, few ? "least" : "most",
                          counted(few ? type.least_inputs : type.most_inputs, "input"),
                          inputs.size()));
  }
  const Shape shape = op->bind({spec, name, shapes, signature_, layout_});
  if (static_cast<double>(shape.width) > kMaxWidth) {
    spec.fail(fmt::format("its output is {} wide; the limit is {}", shape.width, kMaxWidth));
  }
  layers_.items.push_back(section.write());
  nodes_.push_back({name, std::move(op), std::move(inputs), shape, layout_.dense_size});
}

size_t Graph::find_input(const config::Value& spec, const std::string& name) const {
  std::vector<std::string> names;
  for (const Node& node : nodes_) {
    if (node.name == name && node.shape.width == 0) {
      spec.fail("it reads dense_input, but data.dense lists no columns");
    }
    if (node.name == name) return names.size();
    names.push_back(node.name);
  }
  spec["input"].fail(
      fmt::format("no earlier layer is called {}{}", quote(name), suggest(name, names)));
}

void Graph::check_output(const config::Value& layers) const {
  if (nodes_.back().shape.width != signature_.outputs()) {
    layers.items.back().fail(fmt::format(
        "the last layer is {0} wide, but the loss needs {1}; end with {{type: dense, units: {1}}}",
        nodes_.back().shape.width, signature_.outputs()));
  }
  std::vector<bool> used(nodes_.size());
  for (const Node& node : nodes_) {
    for (const size_t input : node.inputs) used[input] = true;
  }
  for (size_t i = 1; i + 1 < nodes_.size(); ++i) {
    if (!used[i]) layers.items[i - 1].fail("no later layer reads this one; use it or remove it");
  }
  if (layout_.parameters.empty()) layers.fail("no layer has a parameter to train");
}

std::string layer_reference() {
  LayerOptions options;
  config::Section common;
  options.declare(common);
  std::string text = common.reference();
  for (const OpType& type : op_types()) {
    const std::unique_ptr<Op> op = type.make();
    config::Section section;
    op->declare(section);
    text += fmt::format("\n### `type: {}`\n\n{}\n{}", type.name, type.help, section.reference());
  }
  return text;
}

}  // namespace flotilla::graph
