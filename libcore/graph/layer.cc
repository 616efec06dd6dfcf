#include "graph/layer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace flotilla::graph {

#define FLOTILLA_OPS(name) std::vector<LayerType> name##_layers();
#include "op_files.inc"
#undef FLOTILLA_OPS

const std::vector<LayerType>& layer_types() {
  static const std::vector<LayerType> types = [] {
    std::vector<LayerType> all;
#define FLOTILLA_OPS(name) std::ranges::move(name##_layers(), std::back_inserter(all));
#include "op_files.inc"
#undef FLOTILLA_OPS
    return all;
  }();
  return types;
}

Initializer initializer_for(size_t terms) {
  return {Initializer::Type::kUniform, 1 / std::sqrt(static_cast<double>(terms))};
}

std::string Shape::describe() const {
  if (height > 0) return fmt::format("[{} x {} x {}]", height, fields / height, dim());
  return fields > 1 ? fmt::format("[{} x {}]", fields, dim()) : fmt::format("[{}]", width);
}

void Builder::fail(std::string_view problem) const {
  std::vector<std::string> read;
  for (const Tensor& input : inputs) {
    if (read.size() < 8)
      read.push_back(fmt::format("{} {}", nodes[input.node].name, input.shape.describe()));
  }
  spec.fail(fmt::format("the layer {}{}{}: {}", quote(layer), read.empty() ? "" : " reads ",
                        join(read), problem));
}

size_t Builder::parameter(const std::string& suffix, std::vector<size_t> shape,
                          Initializer initializer, std::optional<Statistic> statistic) const {
  const std::string name = owner + "." + suffix;
  const auto found = std::ranges::find(layout.parameters, name, &Parameter::name);
  if (found == layout.parameters.end()) {
    const size_t number = layout.add_dense(name, std::move(shape), initializer);
    layout.parameters[number].statistic = statistic;
    return number;
  }
  if (found->shape != shape) {
    fail(fmt::format(
        "it needs {} as [{}], and the layer that shares it as [{}]; give both one shape", name,
        fmt::join(shape, " x "), fmt::join(found->shape, " x ")));
  }
  if (found->statistic) ++found->statistic->uses;
  return static_cast<size_t>(found - layout.parameters.begin());
}

backend::Lookup::Field Builder::sparse_parameter(size_t column, size_t dim, Initializer initializer,
                                                 std::optional<Statistic> statistic) const {
  const std::string& name = signature.tables[column];
  auto table = std::ranges::find(layout.tables, name, &TableLayout::name);
  if (table == layout.tables.end()) table = layout.tables.insert(table, {.name = name});
  if (std::ranges::count(table->columns, column) == 0) table->columns.push_back(column);
  const std::string own = owner + "." + name;
  auto number = std::ranges::find(table->parameters, own,
                                  [&](size_t p) { return layout.parameters[p].name; });
  if (number == table->parameters.end()) {
    layout.add_sparse(own, static_cast<size_t>(table - layout.tables.begin()), dim, initializer);
    layout.parameters.back().statistic = statistic;
    number = table->parameters.end() - 1;
  }
  const Parameter& found = layout.parameters[*number];
  if (found.size() != dim)
    fail(fmt::format("its dim is {}, and the layer that shares {} has {}; give both the same", dim,
                     own, found.size()));
  return {static_cast<uint32_t>(column), static_cast<uint32_t>(found.offset)};
}

std::vector<size_t> Builder::columns_of(const std::string& name,
                                        const config::Value& source) const {
  const std::vector<std::string>& known = signature.sparse_columns;
  std::vector<size_t> found;
  for (size_t column = 0; column < known.size(); ++column) {
    if (equal_ignoring_case(name, known[column])) found.push_back(column);
  }
  if (found.empty())
    source.fail(fmt::format("{} is not in data.sparse{}", quote(name), suggest(name, known)));
  return found;
}

Tensor Builder::add(const std::string& part, std::shared_ptr<const Op> op,
                    const std::vector<Tensor>& read, Shape shape,
                    std::vector<size_t> parameters) const {
  if (static_cast<double>(shape.width) > kMaxWidth)
    fail(fmt::format("its output is {} wide; the limit is {}", shape.width, kMaxWidth));
  std::vector<size_t> numbers(read.size());
  std::ranges::transform(read, numbers.begin(), &Tensor::node);
  nodes.push_back(
      {layer + "/" + part, std::move(op), std::move(numbers), shape, std::move(parameters)});
  return {nodes.size() - 1, shape};
}

}  // namespace flotilla::graph
