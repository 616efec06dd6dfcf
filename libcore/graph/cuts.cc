#include "graph/cuts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace flotilla::graph {
namespace {

bool is_lookup(const Node& node) {
  return node.op && node.op->traits().looks_up();
}

const std::string& layer_name(const Graph& graph, size_t node) {
  return graph.layers().items[graph.layer_of(node)]["name"].text;
}

// The nodes with which a later stage may begin.
std::vector<size_t> possible_cuts(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<size_t> last_user(graph.layout().parameters.size());
  for (size_t node = 1; node < nodes.size(); ++node) {
    for (const size_t p : nodes[node].parameters) last_user[p] = node;
  }
  std::vector<size_t> cuts;
  bool has_work = !graph.layout().tables.empty();
  for (size_t node = 1, tied = 0; node < nodes.size(); ++node) {
    if (is_lookup(nodes[node])) continue;
    const bool begins_layer = node == 1 || graph.layer_of(node) != graph.layer_of(node - 1);
    if (std::exchange(has_work, true) && begins_layer && node > tied) cuts.push_back(node);
    for (const size_t p : nodes[node].parameters) tied = std::max(tied, last_user[p]);
  }
  return cuts;
}

void check_shared(const Graph& graph, const Staging& staging, const config::Value& layers) {
  std::vector<size_t> first_user(graph.layout().parameters.size());
  for (size_t node = 1; node < staging.size(); ++node) {
    for (const size_t p : graph.nodes()[node].parameters) {
      const size_t other = first_user[p] = first_user[p] > 0 ? first_user[p] : node;
      if (staging[other] == staging[node]) continue;
      layers.items[graph.layer_of(node)].fail(fmt::format(
          "{} in stage {} shares {} with {} in stage {}; put both in one stage",
          quote(layer_name(graph, node)), staging[node], quote(graph.layout().parameters[p].name),
          quote(layer_name(graph, other)), staging[other]));
    }
  }
}

}  // namespace

Staging read_staging(const Graph& graph, const config::Value& layers) {
  std::vector<uint32_t> listed;  // For each layer, the last stage that was written.
  const config::Value* any = nullptr;
  for (const config::Value& layer : graph.layers().items) {
    const std::optional<int64_t> own = parse_integer(layer["stage"].text);
    if (own) any = &layers.items[listed.size()]["stage"];
    listed.push_back(static_cast<uint32_t>(own.value_or(listed.empty() ? 0 : listed.back())));
  }
  if (any == nullptr) return {};
  const std::vector<Node>& nodes = graph.nodes();
  Staging staging(nodes.size());
  for (size_t node = 1; node < nodes.size(); ++node) {
    const config::Value& key = layers.items[graph.layer_of(node)]["stage"];
    if (!is_lookup(nodes[node])) {
      staging[node] = listed[graph.layer_of(node)];
    } else if (!key.is_null() && nodes[node].name == layer_name(graph, node) &&
               listed[graph.layer_of(node)] > 0) {
      key.fail("tables are looked up in the first stage; set this to 0, or remove it");
    }
    // The node that joins several heads comes after the last layer's own.
    const bool is_fixed = !key.is_null() && !nodes[node].name.starts_with("heads/");
    for (const size_t input : nodes[node].inputs) {
      if (staging[input] > staging[node] && is_fixed)
        key.fail(fmt::format("{} reads {}, which is in the later stage {}; set this to {} or more",
                             quote(layer_name(graph, node)), quote(layer_name(graph, input)),
                             staging[input], staging[input]));
      staging[node] = std::max(staging[node], staging[input]);
    }
  }
  for (uint32_t stage = 0; stage < staging.back(); ++stage) {
    if (std::count(staging.begin() + 1, staging.end(), stage) == 0)
      any->fail(
          fmt::format("no layer is in stage {}; number the stages from 0, with no gap", stage));
  }
  check_shared(graph, staging, layers);
  return staging;
}

Staging staging_at(const Graph& graph, const std::vector<std::string>& layers,
                   const config::Value& source) {
  const std::vector<size_t> possible = possible_cuts(graph);
  Staging staging(graph.nodes().size());
  size_t last = 0;
  for (const std::string& name : layers) {
    const size_t layer = graph.layer_of(graph.find_layer(name, source));
    const auto cut =
        std::ranges::find(possible, layer, [&](size_t n) { return graph.layer_of(n); });
    if (cut == possible.end())
      source.fail(fmt::format(
          "no stage can begin at {}, as it is an embedding, comes first, or would part layers that "
          "share weights; name another",
          quote(name)));
    if (std::exchange(last, *cut) >= *cut)
      source.fail(
          fmt::format("{} is out of order; list the layers as the data flows", quote(name)));
    for (size_t node = *cut; node < staging.size(); ++node)
      staging[node] += is_lookup(graph.nodes()[node]) ? 0 : 1;
  }
  return staging;
}

std::vector<std::string> cuts_of(const Graph& graph, const Staging& staging) {
  std::vector<std::string> names;
  for (size_t node = 1; node < staging.size(); ++node) {
    if (staging[node] > names.size()) names.push_back(layer_name(graph, node));
  }
  return names;
}

Staging lookups_apart(const Graph& graph) {
  Staging staging(graph.nodes().size());
  for (size_t node = 1; node < staging.size(); ++node)
    staging[node] = is_lookup(graph.nodes()[node]) ? 0 : 1;
  return staging;
}

size_t most_stages(const Graph& graph) {
  return possible_cuts(graph).size() + 1;
}

Staging choose_staging(const Graph& graph, const Costs& costs, size_t stages) {
  using Load = std::pair<double, double>;  // The bytes that a stage lacks, and its seconds.
  std::vector<size_t> starts = possible_cuts(graph);
  starts.insert(starts.begin(), 0);
  starts.push_back(graph.nodes().size());
  std::vector<Load> before(starts.size());  // The bytes and the seconds up to each.
  for (size_t i = 1; i < starts.size(); ++i) {
    before[i] = before[i - 1];
    for (size_t node = starts[i - 1]; node < starts[i]; ++node)
      before[i] = {before[i].first + costs.bytes[node], before[i].second + costs.seconds[node]};
  }
  // For so many stages that end at a start: the worst of them, and where the last begins.
  const Load endless{HUGE_VAL, HUGE_VAL};
  std::vector best(stages + 1, std::vector(starts.size(), std::pair(endless, size_t{0})));
  best[0][0].first = {};
  for (size_t count = 1; count <= stages; ++count) {
    for (size_t end = count; end < starts.size(); ++end) {
      for (size_t first = end; first-- > 0;) {
        const Load own{std::max(0.0, before[end].first - before[first].first - costs.room),
                       before[end].second - before[first].second};
        if (own > best[count][end].first) break;
        best[count][end] =
            std::min(best[count][end], {std::max(own, best[count - 1][first].first), first});
      }
    }
  }
  Staging staging(graph.nodes().size());
  for (size_t count = stages, end = starts.size() - 1; count > 1; end = best[count--][end].second) {
    for (size_t node = starts[best[count][end].second]; node < starts[end]; ++node)
      staging[node] = is_lookup(graph.nodes()[node]) ? 0 : static_cast<uint32_t>(count - 1);
  }
  return staging;
}

std::vector<std::vector<std::string>> layers_by_stage(const Graph& graph, const Staging& staging) {
  std::vector<std::vector<std::string>> names(staging.back() + 1);
  for (size_t node = 1; node < staging.size(); ++node) {
    if (graph.nodes()[node].name == layer_name(graph, node))
      names[staging[node]].push_back(graph.nodes()[node].name);
  }
  return names;
}

}  // namespace flotilla::graph
