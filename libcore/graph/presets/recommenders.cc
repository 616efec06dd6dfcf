#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/presets/writer.h"

namespace flotilla::graph {
namespace {

bool is_history(const Signature& signature, const std::string& column) {
  return std::ranges::count(signature.sparse_columns, column) > 1;
}

// The column of single ids that shares a history's table.
std::string candidate_of(const Signature& signature, size_t history) {
  for (size_t column = 0; column < signature.tables.size(); ++column) {
    const std::string& name = signature.sparse_columns[column];
    if (signature.tables[column] == signature.tables[history] && !is_history(signature, name))
      return name;
  }
  throw InputError(
      "model.preset: din compares the history {0} with the column that shares its table, and there "
      "is none; "
      "write model.tables: {{items: [CANDIDATE, {1}]}}",
      quote(signature.sparse_columns[history]), printable(signature.sparse_columns[history]));
}

}  // namespace

void write_dcn_v2(PresetWriter& writer) {
  const ModelOptions& options = writer.options;
  const std::string features = writer.concat("features", writer.embeddings("embedding"));
  const std::string rank = options.cross_rank ? fmt::format(", rank: {}", *options.cross_rank) : "";
  std::vector<std::string> sides{features};
  for (int64_t i = 1; i <= options.cross_layers; ++i)
    sides[0] = writer.layer(fmt::format("cross{}", i), "type: cross, input: [{}, {}]{}", features,
                            sides[0], rank);
  if (!options.hidden.empty()) sides.push_back(writer.stack("hidden", features, options.hidden));
  writer.output("output", writer.concat("both", sides, false));
}

void write_dlrm(PresetWriter& writer) {
  const bool has_dense = writer.signature.dense_width > 0;
  if (writer.signature.sparse_columns.size() < (has_dense ? 1 : 2) || writer.widths().size() > 1) {
    throw InputError(
        "model.preset: dlrm multiplies pairs of vectors of one width; list more columns in "
        "data.sparse, or remove model.dims");
  }
  std::vector<std::string> fields = writer.embeddings("embedding");
  std::vector<int64_t> units = writer.options.bottom;
  units.push_back(writer.widths().begin()->first);
  if (has_dense) fields.push_back(writer.stack("bottom", "dense_input", units));
  std::vector top{writer.layer("pairs", "type: dot_interaction, input: {}",
                               writer.concat("fields", fields, false))};
  if (has_dense) top.push_back(fields.back());
  writer.output("output", writer.stack("hidden", writer.concat("features", top, false),
                                       writer.options.hidden));
}

void write_din(PresetWriter& writer) {
  const Signature& signature = writer.signature;
  const std::vector<std::string>& columns = signature.sparse_columns;
  std::vector<std::string> features = writer.embeddings(
      "embedding", [&](const std::string& each) { return !is_history(signature, each); });
  size_t number = 0;
  for (size_t column = 0; column < columns.size(); ++column) {
    if (!is_history(signature, columns[column]) ||
        (column > 0 && columns[column - 1] == columns[column]))
      continue;
    const int64_t dim = writer.dim_of(columns[column]);
    const auto look_up = [&](const char* name, const std::string& own) {
      return writer.layer(fmt::format("{}{}", name, number),
                          "type: embedding, dim: {}, columns: [{}], shares: embedding{}", dim,
                          double_quoted(own), writer.widths().at(dim).suffix);
    };
    ++number;
    const std::string candidate = look_up("candidate", candidate_of(signature, column));
    const std::string history = look_up("history", columns[column]);
    const std::string interest = writer.layer(
        fmt::format("interest{}", number), "type: attention, input: [{}, {}], hidden: [{}]",
        candidate, history, fmt::join(writer.options.attention, ", "));
    features.push_back(interest);
    features.push_back(writer.layer(fmt::format("match{}", number),
                                    "type: multiply, input: [{}, {}]", candidate, interest));
  }
  if (number == 0) {
    throw InputError(
        "model.preset: din needs a history; give a list in data.sparse `pooling: none` and a "
        "`length` in data.features, or choose the preset dnn");
  }
  writer.output("output", writer.stack("hidden", writer.concat("features", features),
                                       writer.options.hidden, "dice"));
}

void write_mmoe(PresetWriter& writer) {
  const ModelOptions& options = writer.options;
  if (options.hidden.empty())
    throw InputError("model.hidden: the experts of mmoe need a layer; give a width");
  const std::string features = writer.concat("features", writer.embeddings("embedding"));
  std::vector<std::string> experts;
  for (int64_t i = 1; i <= options.experts; ++i)
    experts.push_back(writer.stack(fmt::format("expert{}_", i), features, options.hidden));
  writer.concat("experts", experts, false);
  size_t task = 0;
  for (const Head& head : writer.signature.heads) {
    const auto name = [number = ++task](const char* kind) {
      return fmt::format("{}{}", kind, number);
    };
    writer.layer(name("gate"), "type: dense, input: {}, units: {}, bias: false", features,
                 options.experts);
    writer.layer(name("shares"), "type: softmax");
    writer.layer(name("mixture"), "type: matmul, input: [{}, experts]", name("shares"));
    writer.layer(name("output"), "type: dense, input: {}, units: {}, head: {}",
                 writer.stack(name("tower") + "_", name("mixture"), options.tower), head.width,
                 double_quoted(head.name));
  }
}

void write_two_tower(PresetWriter& writer) {
  const ModelOptions& options = writer.options;
  const std::vector<std::string>& known = writer.signature.sparse_columns;
  const auto is_in = [](const std::vector<std::string>& names, const std::string& name) {
    return std::ranges::any_of(
        names, [&](const std::string& each) { return equal_ignoring_case(each, name); });
  };
  if (options.item.empty())
    throw InputError(
        "model.item: two_tower needs the item's sparse columns; list them, with its id first");
  for (const std::string& name : options.item) {
    if (!is_in(known, name))
      throw InputError("model.item: {} is not in data.sparse{}", quote(name), suggest(name, known));
  }
  for (const std::string side : {"query", "item"}) {
    const bool is_item = side == "item";
    const std::vector<std::string> vectors = writer.embeddings(
        side + "_embedding",
        [&](const std::string& each) { return is_in(options.item, each) == is_item; });
    if (vectors.empty() && writer.signature.dense_width == 0)
      throw InputError(
          "model.item: it leaves no feature for the query; list another in data.sparse or "
          "data.dense");
    const std::string last = writer.stack(
        side + "_hidden", writer.concat(side + "_features", vectors, !is_item), options.hidden);
    writer.layer(side + "_output", "type: dense, input: {}, units: {}, bias: false", last,
                 options.embedding_dim);
    writer.layer(side, "type: unit_norm");
  }
  writer.layer("output", "type: retrieval, input: [query, item], column: {}, temperature: {}",
               double_quoted(options.item[0]), options.temperature);
}

}  // namespace flotilla::graph
