// Which activations recomputation keeps, if the job names none.
#include <algorithm>

#include "graph/passes.h"

namespace flotilla::graph {

// A cut keeps every value that crosses it. Each is put where that is least, near the end of its
// stretch. What follows the last is needed at once, and so is kept too.
std::vector<bool> choose_checkpoints(const std::vector<Node>& nodes, size_t stretches) {
  std::vector<size_t> last_reader(nodes.size());
  std::vector<size_t> before(nodes.size());  // The floats of all values up to each node.
  for (size_t node = 1; node < nodes.size(); ++node) {
    for (const size_t input : nodes[node].inputs) last_reader[input] = node;
    before[node] = before[node - 1] + (nodes[node].op ? nodes[node].shape.width : 0);
  }
  std::vector<size_t> crossing(nodes.size());  // Of a cut after each node.
  for (size_t node = 1; node < nodes.size(); ++node) {
    for (size_t cut = node; cut < last_reader[node]; ++cut)
      crossing[cut] += nodes[node].shape.width;
  }
  std::vector<bool> kept(nodes.size());
  const size_t length = before.back() / stretches;
  size_t cut = 0;
  while (before.back() - before[cut] > length && cut + 2 < nodes.size()) {
    const size_t start = before[cut++];
    for (size_t later = cut + 1; later + 1 < nodes.size() && before[later] - start <= length;
         ++later) {
      if (before[cut] - start < length / 2 || crossing[later] <= crossing[cut]) cut = later;
    }
    for (size_t node = 1; node <= cut; ++node) kept[node] = kept[node] || last_reader[node] > cut;
  }
  std::fill(kept.begin() + static_cast<ptrdiff_t>(cut) + 1, kept.end(), true);
  return kept;
}

}  // namespace flotilla::graph
