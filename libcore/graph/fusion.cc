#include <algorithm>

#include "graph/map.h"
#include "graph/passes.h"

namespace flotilla::graph {
namespace {

// The op that stands for both, or null. `feeds` marks the inputs of the second that are the first.
using Rule = std::shared_ptr<const Op> (*)(const Op& first, const Op& second,
                                           const std::vector<bool>& feeds);

std::shared_ptr<const Op> fuse_chain(const Op& first, const Op& second,
                                     const std::vector<bool>& feeds) {
  if (first.map() == nullptr || second.map() == nullptr) return nullptr;
  std::optional<Map> both = compose(*first.map(), *second.map(), feeds);
  return both ? make_map_op(std::move(*both)) : nullptr;
}

bool has_role(const Op& op, Map::Role role) {
  return op.map() != nullptr && op.map()->role == role;
}

bool activates(const Op& op) {
  return op.map() != nullptr && op.map()->is_activation();
}

std::shared_ptr<const Op> fuse_addition(const Op& first, const Op& second,
                                        const std::vector<bool>& feeds) {
  return has_role(first, Map::Role::kAddition) && activates(second)
             ? fuse_chain(first, second, feeds)
             : nullptr;
}

std::shared_ptr<const Op> fuse_batch_norm(const Op& first, const Op& second,
                                          const std::vector<bool>& /*feeds*/) {
  return activates(second) ? first.followed_by(*second.map()) : nullptr;
}

std::shared_ptr<const Op> fuse_depthwise(const Op& first, const Op& second,
                                         const std::vector<bool>& /*feeds*/) {
  return has_role(first, Map::Role::kRelu) ? second.after_relu() : nullptr;
}

// Fuses a node with one of its inputs that nothing else reads. `reads` counts each node's readings.
bool absorb_input(std::vector<Node>& nodes, size_t number, const std::vector<size_t>& reads,
                  Rule rule) {
  Node& second = nodes[number];
  for (const size_t input : std::vector(second.inputs)) {
    Node& first = nodes[input];
    if (!first.op || std::cmp_not_equal(std::ranges::count(second.inputs, input), reads[input]))
      continue;
    std::vector<bool> feeds;
    std::vector<size_t> inputs = first.inputs;
    for (const size_t each : second.inputs) {
      feeds.push_back(each == input);
      if (each != input) inputs.push_back(each);
    }
    std::shared_ptr<const Op> op = rule(*first.op, *second.op, feeds);
    if (!op) continue;
    second.parameters.insert(second.parameters.begin(), first.parameters.begin(),
                             first.parameters.end());
    second = {first.name + "+" + second.name, std::move(op), std::move(inputs), second.shape,
              second.parameters};
    first = {};
    return true;
  }
  return false;
}

}  // namespace

std::vector<Node> fuse(const Graph& graph, const Passes& passes) {
  std::vector<Node> nodes = graph.nodes();
  std::vector<size_t> reads(nodes.size());
  for (const Node& node : nodes) {
    for (const size_t input : node.inputs) ++reads[input];
  }
  for (const size_t node : passes.watched) ++reads[node];
  for (const size_t node : passes.checkpoint_nodes) ++reads[node];
  for (const auto& [is_on, rule] : {std::pair<bool, Rule>{passes.fuses_depthwise, fuse_depthwise},
                                    {passes.fuses_batch_norms, fuse_batch_norm},
                                    {passes.fuses_additions, fuse_addition},
                                    {passes.fuses_chains, fuse_chain}}) {
    for (size_t number = 1; is_on && number < nodes.size();) {
      if (!nodes[number].op || !absorb_input(nodes, number, reads, rule)) ++number;
    }
  }
  return nodes;
}

}  // namespace flotilla::graph
