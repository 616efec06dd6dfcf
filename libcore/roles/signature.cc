#include "roles/signature.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::roles {
namespace {

std::vector<std::string> table_of_each_column(const std::vector<std::string>& columns,
                                              const config::Value& tables) {
  if (!tables.is_null() && !tables.is_map()) {
    tables.fail("expected tables and their columns, such as {items: [item, last_item]}");
  }
  std::vector<std::string> names(columns.size());
  for (const std::string& table : tables.names) {
    config::Names shared;
    config::decode(tables[table], shared);
    for (const std::string& name : shared) {
      const auto column = data::find_name(columns, name);
      if (!column) {
        tables[table].fail(
            fmt::format("{} is not in data.sparse{}", quote(name), suggest(name, columns)));
      }
      if (!names[*column].empty()) {
        tables[table].fail(fmt::format("{} has a table already; list it once", quote(name)));
      }
      names[*column] = table;
    }
  }
  for (size_t column = 0; column < columns.size(); ++column) {
    if (!names[column].empty()) continue;
    if (const config::Value& clash = tables[columns[column]]; !clash.is_null()) {
      clash.fail("a column of this name has a table of its own; list it here, or rename this one");
    }
    names[column] = columns[column];
  }
  return names;
}

}  // namespace

graph::Signature resolve_signature(data::DataOptions& data, graph::ModelOptions& model,
                                   const config::Value& source) {
  using Loss = graph::ModelOptions::Loss;
  data::LabelOptions& label = data.label;
  const bool has_classes = !label.classes.empty();
  if (model.loss == Loss::kAuto) model.loss = has_classes ? Loss::kMulticlass : Loss::kBinary;
  if (has_classes != (model.loss == Loss::kMulticlass)) {
    source["model"]["loss"].fail(has_classes ? "data.label has classes, so make this multiclass"
                                             : "list the classes in data.label.classes");
  }

  graph::Signature signature{data.dense.size(), data.sparse,
                             table_of_each_column(data.sparse, model.tables)};
  if (model.loss == Loss::kMulticlass) {
    label.kind = data::LabelOptions::Kind::kClass;
    signature.loss = backend::Loss::kMulticlass;
    signature.outputs = label.classes.size();
  } else if (model.loss == Loss::kRegression) {
    label.kind = data::LabelOptions::Kind::kNumber;
    signature.loss = backend::Loss::kRegression;
  }
  return signature;
}

void check_model(const graph::Graph& graph, const config::Value& source) {
  const graph::Signature& signature = graph.signature();
  std::vector<bool> is_read(signature.sparse_columns.size());
  for (const TableLayout& table : graph.layout().tables) {
    for (const size_t column : table.columns) is_read[column] = true;
  }
  for (size_t column = 0; column < is_read.size(); ++column) {
    if (is_read[column]) continue;
    source["data"]["sparse"].fail(fmt::format("no layer reads {}; embed it, or remove it here",
                                              quote(signature.sparse_columns[column])));
  }
  const auto reads_dense = [](const graph::Graph::Node& node) {
    return std::count(node.inputs.begin(), node.inputs.end(), 0) > 0;
  };
  if (signature.dense_width > 0 &&
      std::none_of(graph.nodes().begin(), graph.nodes().end(), reads_dense)) {
    source["data"]["dense"].fail("no layer has dense_input as an input; add it, or remove this");
  }
  if (signature.loss != backend::Loss::kRegression &&
      graph.layers().items.back()["activation"].text == "sigmoid") {
    source["model"]["layers"].items.back()["activation"].fail(
        "the last layer gives logits, to which the loss applies its own sigmoid; remove this");
  }
}

}  // namespace flotilla::roles
