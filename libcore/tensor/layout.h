// Which parameters a model has, and where each one lies. Graphs, stores and files share this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace flotilla {

struct Initializer {
  enum class Type { kUniform, kNormal, kConstant };

  // The first values of the row `id` of a sparse parameter, or of the block at offset `id` of a
  // dense one. They follow from the arguments alone.
  void fill(uint64_t seed, uint64_t id, std::span<float> values) const;

  Type type = Type::kConstant;
  double scale = 0;  // The bound, the standard deviation or the constant.
};

struct Parameter {
  size_t size() const;

  std::string name;
  std::vector<size_t> shape;  // For a sparse parameter, of one row.
  Initializer initializer;
  bool sparse = false;
  size_t table = 0;   // Of a sparse parameter.
  size_t offset = 0;  // Within its table's row, or within the flat array of dense weights.
};

// A set of ids. All the sparse parameters of a table share its rows, so that an id which has an
// embedding and a linear weight is sent and looked up once.
struct TableLayout {
  std::string name;
  std::vector<size_t> columns;  // The sparse columns whose ids it holds.
  std::vector<size_t> parameters;
  size_t width = 0;
};

struct Layout {
  // Both return the new parameter's number.
  size_t add_dense(std::string name, std::vector<size_t> shape, Initializer initializer);
  size_t add_sparse(std::string name, size_t table, size_t width, Initializer initializer);

  size_t widest_row() const;

  std::vector<Parameter> parameters;
  std::vector<TableLayout> tables;
  size_t sparse_columns = 0;
  size_t dense_size = 0;  // With the gaps that start each parameter on a cache line.
};

}  // namespace flotilla
