#include "roles/job/signature.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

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

// Settles the kind of the task's label too.
graph::Head head_of(data::LabelOptions& task, graph::ModelOptions::Loss common,
                    const config::Value& source) {
  using Kind = data::LabelOptions::Kind;
  const bool has_classes = !task.classes.empty();
  if (task.kind == Kind::kAuto) task.kind = static_cast<Kind>(common);
  if (task.kind == Kind::kAuto) task.kind = has_classes ? Kind::kClass : Kind::kBinary;
  if (has_classes != (task.kind == Kind::kClass))
    source.fail(has_classes ? "data.label has classes, so make this multiclass"
                            : "list the classes in data.label.classes");
  const backend::Loss loss =
      task.kind == Kind::kNumber ? backend::Loss::kRegression : backend::Loss::kBinary;
  return {has_classes ? backend::Loss::kMulticlass : loss, std::max<size_t>(1, task.classes.size()),
          static_cast<float>(task.weight), task.name.value_or(task.column)};
}

}  // namespace

graph::Signature resolve_signature(data::DataOptions& data, graph::ModelOptions& model,
                                   const config::Value& source) {
  graph::Signature signature{data.dense_width(),
                             data.sparse_cells(),
                             {},
                             {},
                             static_cast<size_t>(data.max_ids),
                             static_cast<float>(std::log(data.keep_negatives))};
  const std::vector<std::string> tables = table_of_each_column(data.sparse, model.tables);
  for (size_t i = 0; i < tables.size(); ++i)
    signature.tables.insert(signature.tables.end(), data.feature(data.sparse[i]).cells(),
                            tables[i]);
  for (data::LabelOptions& task : data.tasks)
    signature.heads.push_back(
        head_of(task, model.loss,
                data.labels.is_null() ? source["model"]["loss"] : source["data"]["labels"]));
  if (data.labels.is_null())
    model.loss = static_cast<graph::ModelOptions::Loss>(data.tasks[0].kind);
  if (data.keep_negatives < 1 &&
      (data.tasks.size() > 1 || signature.heads[0].loss != backend::Loss::kBinary))
    source["data"]["keep_negatives"].fail(
        "this needs one binary label; remove it, and weigh rows with data.weight");
  return signature;
}

void check_model(const graph::Graph& graph, const data::DataOptions& data,
                 const config::Value& source) {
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
  const auto reads_dense = [](const graph::Node& node) {
    return std::count(node.inputs.begin(), node.inputs.end(), 0) > 0;
  };
  if (signature.dense_width > 0 &&
      std::none_of(graph.nodes().begin(), graph.nodes().end(), reads_dense)) {
    source["data"]["dense"].fail("no layer has dense_input as an input; add it, or remove this");
  }
  const bool retrieves = signature.heads[0].loss == backend::Loss::kRetrieval;
  if (!retrieves && std::ranges::any_of(data.tasks, &data::LabelOptions::is_implicit))
    source["data"][data.labels.is_null() ? "label" : "labels"].fail(
        "only a retrieval model learns from positives alone; name a column, or choose the preset "
        "two_tower");
  if (retrieves && data.keep_negatives < 1)
    source["data"]["keep_negatives"].fail(
        "a retrieval model takes its negatives from the batch; remove this");
}

}  // namespace flotilla::roles
