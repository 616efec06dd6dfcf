#include "graph/graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/text.h"
#include "graph/cuts.h"
#include "graph/parts.h"

namespace flotilla::graph {

// The keys that every layer has.
struct LayerOptions {
  void declare(config::Section& section) {
    std::vector<std::string> types;
    for (const LayerType& known : layer_types()) types.push_back(known.name);
    section.add("name", name, "Letters, digits, `_` and `-`. Unset: its type and its number.");
    section.choice("type", type, types, "What it computes. Every layer must give it.").no_default();
    section.add("input", inputs,
                "Other layers, or `dense_input` for the dense columns. Unset: the layer before.");
    section.add("shares", shares, "A layer of the same type, whose parameters it uses.");
    section.add(
        "head", head,
        "The label that its output is for. With no such key, the last layer is for all labels.");
    section
        .add("stage", stage,
             "Its [stage](pipeline.md#the-cut) in a pipeline, from 0. Unset, where another layer "
             "has one: that of the layer before, or of its latest input.")
        .range(0, 4095);
  }

  std::optional<std::string> name;
  size_t type = 0;
  std::optional<std::vector<std::string>> inputs;
  std::optional<std::string> shares;
  std::optional<std::string> head;
  std::optional<int64_t> stage;
};

namespace {

bool is_layer_name(const std::string& name) {
  return !name.empty() && std::all_of(name.begin(), name.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  });
}

// What other systems call some of the types.
void refuse_foreign_type(const config::Value& type) {
  for (const auto& [theirs, ours] : {std::pair{"fc", "dense"},
                                     {"linear", "dense"},
                                     {"flatten", "reshape"},
                                     {"conv2d", "conv"},
                                     {"swish", "silu"}}) {
    if (equal_ignoring_case(type.text, theirs))
      type.fail(fmt::format("unknown value {}; did you mean '{}'?", quote(type.text), ours));
  }
}

}  // namespace

// Builds the layers as they are listed, but each after those that it reads.
class Graph::Reader {
 public:
  Reader(Graph& graph, const config::Value& layers) : graph_(graph) {
    constexpr size_t kMostLayers = 4096;
    if (layers.items.size() > kMostLayers)
      layers.fail(fmt::format("there are over {} layers", kMostLayers));
    for (const config::Value& spec : layers.items) read(spec);
    for (Entry& entry : entries_) build(entry);
    for (const Entry& entry : entries_) check_shared_tables(entry);
    const std::vector<Entry*> outputs = find_heads();
    std::vector<Tensor> tensors;
    for (Entry* entry : outputs) {
      check_output(*entry, outputs.size() > 1 ? std::optional(tensors.size()) : std::nullopt);
      tensors.push_back(entry->output);
    }
    for (const Entry& entry : entries_) {
      if (entry.is_read || std::ranges::count(outputs, &entry) > 0) continue;
      entry.spec.fail(fmt::format(
          "no later layer reads {} {}, and it is no label's `head`; use it or remove it",
          quote(entry.name), entry.output.shape.describe()));
    }
    if (outputs.size() > 1) add_concat(builder(*outputs[0], "heads", tensors), tensors);
    graph_.layer_of_.resize(graph_.nodes_.size(), graph_.layer_of_.back());
    graph_.written_ = read_staging(graph_, layers);
  }

 private:
  struct Entry {
    const config::Value& spec;
    size_t number;
    LayerOptions options;
    std::string name;
    std::unique_ptr<Layer> layer;
    Tensor output;  // Node 0 until it is built.
    bool is_read = false;
  };

  void read(const config::Value& spec) {
    if (spec["type"].is_null()) spec.fail("a layer needs a type, as in {type: dense, units: 64}");
    refuse_foreign_type(spec["type"]);
    const std::string before = entries_.empty() ? kDenseInput : entries_.back().name;
    const bool follows_head = !entries_.empty() && entries_.back().options.head;
    Entry& entry = entries_.emplace_back(Entry{spec, entries_.size()});
    LayerOptions& options = entry.options;
    config::Section section;
    options.declare(section);
    section.read(config::Value::map().set("type", spec["type"]));
    const LayerType& type = layer_types()[options.type];
    entry.layer = type.make();
    entry.layer->declare(section);
    section.read(spec);

    options.name = entry.name = options.name.value_or(type.name + std::to_string(entries_.size()));
    if (!is_layer_name(entry.name)) spec["name"].fail("use only letters, digits, '_' and '-'");
    if (entry.name == kDenseInput || !by_name_.emplace(entry.name, &entry).second)
      spec.fail(fmt::format("the name {} is taken; give this layer another", quote(entry.name)));
    if (!options.inputs && type.least_inputs > 0) {
      if (follows_head)
        spec.fail(
            fmt::format("it would read the head {}; say what it reads in `input`", quote(before)));
      options.inputs = {{before}};
    }
    if (options.inputs && !options.inputs->empty() && type.most_inputs == 0)
      spec["input"].fail(
          fmt::format("{} takes no input; list sparse columns in `columns`", type.name));
    const size_t count = options.inputs ? options.inputs->size() : 0;
    if (count < type.least_inputs || count > type.most_inputs) {
      const bool few = count < type.least_inputs;
      spec.fail(fmt::format("{} takes at {} {}, not {}", type.name, few ? "least" : "most",
                            counted(few ? type.least_inputs : type.most_inputs, "input"), count));
    }
    graph_.layers_.items.push_back(section.write());
  }

  Entry& find(const std::string& name, const config::Value& source) const {
    if (by_name_.contains(name)) return *by_name_.at(name);
    std::vector<std::string> names{kDenseInput};
    for (const Entry& entry : entries_) names.push_back(entry.name);
    source.fail(fmt::format("no layer is called {}{}", quote(name), suggest(name, names)));
  }

  Builder builder(const Entry& entry, const std::string& name, std::vector<Tensor> inputs) const {
    return {entry.spec,
            name,
            entry.options.shares.value_or(name),
            std::move(inputs),
            graph_.signature_,
            graph_.layout_,
            graph_.nodes_};
  }

  Tensor input_of(const Entry& reader, const std::string& name) {
    if (name == kDenseInput) {
      if (graph_.signature_.dense_width == 0)
        reader.spec.fail("it reads dense_input, but data.dense lists no columns");
      return {0, graph_.nodes_[0].shape};
    }
    Entry& source = find(name, reader.spec["input"]);
    if (const auto first = std::ranges::find(path_, name); first != path_.end())
      reader.spec.fail(
          fmt::format("the layers make a cycle, as {} reads {}; take one of these inputs away",
                      join({first, path_.end()}, " reads "), name));
    build(source);
    source.is_read = true;
    return source.output;
  }

  void build(Entry& entry) {
    if (entry.output.node != 0) return;
    path_.push_back(entry.name);
    std::vector<Tensor> inputs;
    for (const std::string& name : entry.options.inputs.value_or(std::vector<std::string>()))
      inputs.push_back(input_of(entry, name));
    path_.pop_back();
    const size_t first = graph_.nodes_.size();
    entry.output = entry.layer->build(builder(entry, entry.name, std::move(inputs)));
    graph_.nodes_.back().name = entry.name;
    graph_.layer_of_.resize(graph_.nodes_.size(), entry.number);
    if (!entry.options.shares) return;
    const config::Value& source = entry.spec["shares"];
    const Entry& owner = find(*entry.options.shares, source);
    if (owner.options.shares)
      source.fail(fmt::format("{} has no parameters of its own; name the layer that has",
                              quote(owner.name)));
    if (owner.options.type != entry.options.type)
      source.fail(fmt::format("{} is of the type {}; name one of this layer's type",
                              quote(owner.name), layer_types()[owner.options.type].name));
    const auto has_parameters = [](const Node& node) {
      return !node.parameters.empty() || node.op->traits().looks_up();
    };
    if (std::ranges::none_of(std::span(graph_.nodes_).subspan(first), has_parameters))
      source.fail("this layer has no parameters; remove the key");
  }

  void check_shared_tables(const Entry& entry) const {
    if (!entry.options.shares || layer_types()[entry.options.type].most_inputs > 0) return;
    const std::vector<std::string>& tables = graph_.signature_.tables;
    const Entry& owner = *by_name_.at(*entry.options.shares);
    for (const size_t theirs : columns_behind(graph_.nodes_, owner.output.node)) {
      for (const size_t own : columns_behind(graph_.nodes_, entry.output.node)) {
        if (tables[own] == tables[theirs]) return;
      }
    }
    entry.spec["shares"].fail(fmt::format(
        "{} reads other tables, so nothing is shared; put their columns in one with model.tables",
        quote(owner.name)));
  }

  // One for each label, or else one for all.
  std::vector<Entry*> find_heads() {
    const std::vector<Head>& heads = graph_.signature_.heads;
    std::vector<std::string> labels(heads.size());
    std::ranges::transform(heads, labels.begin(), &Head::name);
    std::vector<Entry*> found(heads.size());
    const Entry* any = nullptr;
    for (Entry& entry : entries_) {
      if (!entry.options.head) continue;
      const std::string& label = *entry.options.head;
      const auto task = std::ranges::find_if(
          labels, [&](const std::string& each) { return equal_ignoring_case(each, label); });
      if (task == labels.end())
        entry.spec["head"].fail(fmt::format("the head {} is unused, as no label is called {}{}",
                                            quote(entry.name), quote(label),
                                            suggest(label, labels)));
      if (const Entry* other =
              std::exchange(found[static_cast<size_t>(task - labels.begin())], &entry))
        entry.spec["head"].fail(
            fmt::format("{} is that label's head too; keep one", quote(other->name)));
      any = &entry;
    }
    if (any == nullptr) return {&entries_.back()};
    for (size_t task = 0; task < found.size(); ++task) {
      if (found[task] == nullptr)
        any->spec["head"].fail(
            fmt::format("the label {} has no head; give one layer that key", quote(labels[task])));
    }
    return found;
  }

  void check_output(const Entry& entry, std::optional<size_t> task) const {
    const Signature& signature = graph_.signature_;
    const Head& head = signature.heads[task.value_or(0)];
    const size_t width = task ? head.width : signature.outputs();
    const std::string& type = layer_types()[entry.options.type].name;
    if (head.loss == backend::Loss::kRetrieval && type != "retrieval")
      entry.spec.fail("a retrieval layer must be the last; remove those after it");
    if (entry.output.shape.width != width) {
      entry.spec.fail(fmt::format(
          "the {0} is {1} wide, but the loss needs {2}; end with {{type: dense, units: {2}}}",
          entry.options.head ? "head " + quote(entry.name) : "last layer", entry.output.shape.width,
          width));
    }
    if (head.loss == backend::Loss::kRegression) return;
    if (head.loss == backend::Loss::kBinary && entry.output.shape.rectified)
      entry.spec.fail("after a ReLU no score could be below 0.5; remove it from the last layer");
    const bool is_key = equal_ignoring_case(entry.spec["activation"].text, "sigmoid");
    if (is_key || type == "sigmoid" || type == "softmax") {
      (is_key ? entry.spec["activation"] : entry.spec)
          .fail(fmt::format(
              "the last layer gives logits, to which the loss applies its own {}; remove this",
              is_key ? "sigmoid" : type));
    }
  }

  Graph& graph_;
  std::deque<Entry> entries_;
  std::map<std::string, Entry*> by_name_;
  std::vector<std::string> path_;  // The layers that wait for their inputs.
};

Graph::Graph(const config::Value& layers, Signature signature) : signature_(std::move(signature)) {
  if (!layers.is_list() || layers.items.empty()) {
    layers.fail("expected a list of layers; `ms-sched check` prints a preset's as an example");
  }
  layout_.sparse_columns = signature_.sparse_columns.size();
  layout_.most_items = signature_.sparse_columns.empty() ? 0 : signature_.most_items;
  nodes_.push_back({kDenseInput, nullptr, {}, {signature_.dense_width}});
  const Reader reader(*this, layers);
  if (layout_.parameters.empty()) layers.fail("no layer has a parameter to train");
}

size_t Graph::find_layer(const std::string& name, const config::Value& source) const {
  std::vector<std::string> names;
  names.reserve(layers_.items.size());
  for (const config::Value& layer : layers_.items) names.push_back(layer["name"].text);
  if (std::ranges::count(names, name) == 0)
    source.fail(fmt::format("the model has no layer {}{}", quote(name), suggest(name, names)));
  return static_cast<size_t>(std::ranges::find(nodes_, name, &Node::name) - nodes_.begin());
}

bool Graph::draws() const {
  return std::ranges::any_of(nodes_,
                             [](const Node& node) { return node.op && node.op->traits().draws; });
}

bool Graph::mixes_rows() const {
  return std::ranges::any_of(
      nodes_, [](const Node& node) { return node.op && node.op->traits().mixes_rows; });
}

std::string layer_reference() {
  LayerOptions options;
  config::Section common;
  options.declare(common);
  std::string text = common.reference();
  for (const LayerType& type : layer_types()) {
    const std::unique_ptr<Layer> layer = type.make();
    config::Section section;
    layer->declare(section);
    text += fmt::format("\n### `type: {}`\n\n{}\n{}", type.name, type.help, section.reference());
  }
  return text;
}

}  // namespace flotilla::graph
