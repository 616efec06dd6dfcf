#include "graph/op.h"

#include <algorithm>
#include <utility>

#include "backend/losses.h"

namespace flotilla::graph {

const std::vector<OpType>& op_types() {
  static const std::vector<OpType> types{embedding_op(), dense_op(),    fm_op(),  concat_op(),
                                         add_op(),       multiply_op(), bias_op()};
  return types;
}

size_t Signature::outputs() const {
  size_t count = 0;
  for (const Head& head : heads) count += head.width;
  return count;
}

void Signature::correct(const float* outputs, float* corrected) const {
  std::copy_n(outputs, this->outputs(), corrected);
  corrected[0] += logit_shift;
}

void Signature::score(const float* outputs, float* scores) const {
  correct(outputs, scores);
  for (const Head& head : heads) {
    backend::row_scores(head.loss, scores, head.width, scores);
    scores += head.width;
  }
}

size_t Binding::dense_parameter(const std::string& suffix, std::vector<size_t> shape,
                                Initializer initializer) const {
  const size_t number = layout.add_dense(layer + "." + suffix, std::move(shape), initializer);
  return layout.parameters[number].offset;
}

backend::Lookup::Field Binding::sparse_parameter(size_t column, size_t dim,
                                                 Initializer initializer) const {
  const std::string& name = signature.tables[column];
  auto table = std::find_if(layout.tables.begin(), layout.tables.end(),
                            [&](const TableLayout& other) { return other.name == name; });
  if (table == layout.tables.end()) table = layout.tables.insert(table, {.name = name});
  if (std::find(table->columns.begin(), table->columns.end(), column) == table->columns.end()) {
    table->columns.push_back(column);
  }
  const std::string parameter = layer + "." + name;
  if (table->parameters.empty() || layout.parameters[table->parameters.back()].name != parameter) {
    layout.add_sparse(parameter, static_cast<size_t>(table - layout.tables.begin()), dim,
                      initializer);
  }
  return {static_cast<uint32_t>(column),
          static_cast<uint32_t>(layout.parameters[table->parameters.back()].offset)};
}

}  // namespace flotilla::graph
