#include "exports/network.h"

#include <algorithm>

#include "base/text.h"

namespace flotilla::exports {
namespace {

using graph::Onnx;
using Name = Onnx::Name;

Network::Lookup describe_lookup(const graph::Node& node, const Layout& layout) {
  const backend::Lookup own = node.op->looked_up();
  Network::Lookup lookup{"vectors:" + node.name, own.dim};
  for (const auto [column, offset] : own.fields) {
    for (size_t p = 0; p < layout.parameters.size(); ++p) {
      const Parameter& each = layout.parameters[p];
      if (each.sparse && each.offset == offset &&
          std::ranges::count(layout.tables[each.table].columns, column) > 0)
        lookup.parameters.push_back(p);
    }
    lookup.cells.push_back(column);
  }
  invariant(lookup.parameters.size() == lookup.cells.size());
  return lookup;
}

// From ids to vectors. Row 0 of each table is zeros, for the ids that it lacks.
class Gatherer {
 public:
  Gatherer(Onnx& onnx, const Layout& layout, const Tables& tables)
      : onnx_(onnx), layout_(layout), tables_(tables) {}

  Name vectors(const Network::Lookup& lookup) {
    std::vector<Name> parts;
    for (size_t first = 0, end = 0; first < lookup.cells.size(); first = end) {
      const size_t parameter = lookup.parameters[first];
      const size_t table = layout_.parameters[parameter].table;
      const std::vector<size_t>& columns = layout_.tables[table].columns;
      Onnx::Sizes places;
      for (; end < lookup.cells.size() && lookup.parameters[end] == parameter; ++end)
        places.push_back(std::ranges::find(columns, lookup.cells[end]) - columns.begin());
      const bool takes_all = places.size() == columns.size() && std::ranges::is_sorted(places);
      parts.push_back(gather(parameter, takes_all ? rows_of(table) : pick(rows_of(table), places)));
    }
    const Name weights = onnx_.add(
        "Unsqueeze",
        {pick("weights", {lookup.cells.begin(), lookup.cells.end()}), onnx_.integers({3})});
    return onnx_.sum(onnx_.add("Mul", {onnx_.add("Concat", parts, {{"axis", 1}}), weights}), 2,
                     false);
  }

 private:
  Name pick(const Name& cells, const Onnx::Sizes& which) {
    return onnx_.add("Gather", {cells, onnx_.integers(which)}, {{"axis", 1}});
  }

  // For the table's cells. The operator needs at least one key.
  const Name& rows_of(size_t table) {
    if (rows_.contains(table)) return rows_[table];
    const std::vector<uint64_t> ids = tables_.ids(table);
    const std::vector<size_t>& columns = layout_.tables[table].columns;
    Onnx::Sizes keys(ids.begin(), ids.end());
    keys.resize(std::max<size_t>(1, ids.size()));
    Onnx::Sizes numbers(keys.size());
    for (size_t i = 0; i < ids.size(); ++i) numbers[i] = static_cast<int64_t>(i + 1);
    return rows_[table] = onnx_.add("LabelEncoder", {pick("ids", {columns.begin(), columns.end()})},
                                    {{"keys_int64s", std::move(keys)},
                                     {"values_int64s", std::move(numbers)},
                                     {"default_int64", 0}});
  }

  Name gather(size_t parameter, const Name& rows) {
    if (!stored_.contains(parameter)) store(parameter);
    const auto& [values, scales] = stored_[parameter];
    Name x = onnx_.add("Gather", {values, rows});
    if (tables_.precision() != Precision::kFloat)
      x = onnx_.add("Cast", {x}, {{"to", static_cast<int64_t>(Onnx::Type::kFloat)}});
    return scales.empty() ? x : onnx_.add("Mul", {x, onnx_.add("Gather", {scales, rows})});
  }

  void store(size_t parameter) {
    constexpr std::array kTypes{Onnx::Type::kFloat, Onnx::Type::kHalf, Onnx::Type::kInt8};
    const auto precision = static_cast<size_t>(tables_.precision());
    const Parameter& own = layout_.parameters[parameter];
    const size_t count = tables_.rows(own.table);
    std::vector<std::byte> values(own.size() * (sizeof(float) >> precision));
    std::vector<float> scales(1);
    tables_.encode(parameter, 0, count, values, scales);
    auto& names = stored_[parameter];
    names.first = onnx_.constant(kTypes.at(precision), Onnx::sizes(count + 1, own.size()), values);
    if (tables_.precision() == Precision::kByte)
      names.second = onnx_.constant(Onnx::Type::kFloat, Onnx::sizes(count + 1, 1),
                                    std::as_bytes(std::span(scales)));
  }

  Onnx& onnx_;
  const Layout& layout_;
  const Tables& tables_;
  std::map<size_t, Name> rows_;
  std::map<size_t, std::pair<Name, Name>> stored_;  // Values and scales.
};

std::vector<Name> add_weights(const serve::Model& model, Onnx& onnx) {
  std::vector<Name> names;
  for (const Parameter& p : model.job().layout.parameters) {
    names.push_back(p.name);
    if (p.sparse) continue;
    onnx.constant(Onnx::Type::kFloat, {p.shape.begin(), p.shape.end()},
                  std::as_bytes(model.dense().subspan(p.offset, p.size())));
    onnx.constants.back().name = p.name;
  }
  return names;
}

// As `Signature::score`.
void add_outputs(const graph::Signature& signature, const Name& last, Network& network) {
  Onnx& onnx = network.onnx;
  onnx.scope = "scores";
  const auto give = [&](const char* name, const Name& value, size_t width) {
    onnx.steps.push_back({"Identity", {value}, name});
    network.outputs.push_back({name, Onnx::Type::kFloat, Onnx::sizes(Network::kBatch, width)});
  };
  std::vector<Name> scores;
  size_t first = 0;
  for (const graph::Head& head : signature.heads) {
    Name x = onnx.slice(last, 1, first, head.scores());
    if (signature.logit_shift != 0) x = onnx.add("Add", {x, onnx.number(signature.logit_shift)});
    if (head.loss == backend::Loss::kBinary) x = onnx.add("Sigmoid", {x});
    if (head.loss == backend::Loss::kMulticlass) x = onnx.add("Softmax", {x});
    scores.push_back(x);
    first += head.width;
  }
  give("scores", onnx.add("Concat", scores, {{"axis", 1}}), signature.scores());
  if (signature.heads[0].loss != backend::Loss::kRetrieval) return;
  const size_t dim = signature.heads[0].width / 2;
  give("query", onnx.slice(last, 1, 1, dim), dim);
  give("candidate", onnx.slice(last, 1, 1 + dim, dim), dim);
}

}  // namespace

Network::Network(const serve::Model& model, const Tables* tables) {
  const graph::Graph& graph = model.graph();
  const Layout& layout = model.job().layout;
  const std::vector<Name> weights = add_weights(model, onnx);
  std::optional<Gatherer> gatherer;
  inputs = {{"dense", Onnx::Type::kFloat, Onnx::sizes(kBatch, graph.signature().dense_width)}};
  if (tables != nullptr) {
    gatherer.emplace(onnx, layout, *tables);
    const Onnx::Sizes cells = Onnx::sizes(kBatch, layout.sparse_columns, kListed);
    inputs.push_back({"ids", Onnx::Type::kInt64, cells});
    inputs.push_back({"weights", Onnx::Type::kFloat, cells});
  }
  std::vector<Name> values{"dense"};
  for (const graph::Node& node : std::span(graph.nodes()).subspan(1)) {
    onnx.scope = node.name;
    graph::Translation t{.onnx = onnx, .width = node.shape.width};
    for (const size_t input : node.inputs) {
      t.inputs.push_back(values[input]);
      t.widths.push_back(graph.nodes()[input].shape.width);
    }
    for (const size_t p : node.parameters) t.weights.push_back(weights[p]);
    if (node.op->traits().looks_up()) {
      const Lookup& lookup = lookups.emplace_back(describe_lookup(node, layout));
      t.inputs = {gatherer ? gatherer->vectors(lookup) : lookup.input};
      inputs.push_back(
          {lookup.input, Onnx::Type::kFloat, Onnx::sizes(kBatch, lookup.cells.size(), lookup.dim)});
    }
    if (values.emplace_back(node.op->to_onnx(t)).empty())
      throw InputError("the layer {} cannot be written in ONNX; give its op a `to_onnx`",
                       quote(node.name));
  }
  add_outputs(graph.signature(), values.back(), *this);
  std::vector<Name> results(outputs.size());
  std::ranges::transform(outputs, results.begin(), &Port::name);
  onnx.keep_only(results);
  std::erase_if(inputs, [&](const Port& each) { return !onnx.reads(each.name); });
  std::erase_if(lookups, [&](const Lookup& each) { return !onnx.reads(each.input); });
}

}  // namespace flotilla::exports
