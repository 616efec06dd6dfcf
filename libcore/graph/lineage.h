// What each place of a parameter is for, so that its weights can be found again in a model whose
// columns were others, or in another order.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "graph/graph.h"

namespace flotilla::graph {

// One place of a value. Its label is the same in any model in which it means the same.
struct Origin {
  uint64_t label = 0;
  bool is_blank = false;  // It is zero at the start, as it comes of a column whose rows are.
};
using Origins = std::vector<Origin>;

// A dense parameter as a matrix. An axis with no origins goes by position.
struct Axes {
  Origins rows;
  Origins columns;
};

// For each parameter. `dense` is for the dense input, and `is_blank` says which sparse columns'
// rows start at zero.
std::vector<Axes> trace_parameters(const Graph& graph, Origins dense,
                                   const std::function<bool(size_t column)>& is_blank);

}  // namespace flotilla::graph
