#include "graph/op.h"

namespace flotilla::graph {

std::vector<bool> sources_of(const std::vector<Node>& nodes, size_t node) {
  std::vector<bool> marked(nodes.size());
  marked[node] = true;
  for (; node > 0; --node) {
    for (const size_t input : nodes[node].inputs) marked[input] = marked[input] || marked[node];
  }
  return marked;
}

std::set<size_t> columns_behind(const std::vector<Node>& nodes, size_t node) {
  const std::vector<bool> is_source = sources_of(nodes, node);
  std::set<size_t> columns;
  for (size_t source = 1; source <= node; ++source) {
    if (!is_source[source]) continue;
    const Traits traits = nodes[source].op->traits();
    columns.insert(traits.columns.begin(), traits.columns.end());
  }
  return columns;
}

}  // namespace flotilla::graph
