// From a row's cells to an example. Training, evaluation and prediction all come through here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/examples.h"

namespace flotilla::data {

// Which cell of a file's rows holds each column of the job.
struct ColumnMap {
  std::optional<size_t> label;  // Unset when labels are not wanted.
  std::vector<size_t> dense;
  std::vector<size_t> sparse;
  std::optional<size_t> id;
  std::optional<size_t> content;
};

struct CellProblem {
  size_t cell;
  std::string problem;
};

// Appends the row to `out`, or says which cell is wrong and appends nothing.
std::optional<CellProblem> append_example(const DataOptions& options, const ColumnMap& columns,
                                          std::span<const std::string_view> cells, Examples& out);

}  // namespace flotilla::data
