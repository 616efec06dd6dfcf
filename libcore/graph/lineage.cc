#include "graph/lineage.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace flotilla::graph {
namespace {

class Tracer {
 public:
  using Kind = Descent::Kind;

  Tracer(const Graph& graph, Origins dense, const std::function<bool(size_t)>& is_blank)
      : graph_(graph), nodes_(graph.nodes()), is_blank_(is_blank), origins_(nodes_.size()) {
    origins_[0] = std::move(dense);
    for (size_t node = 1; node < nodes_.size(); ++node) origins_[node] = trace(node);
  }

  std::vector<Axes> axes() const {
    std::vector<Axes> all(graph_.layout().parameters.size());
    for (size_t node = nodes_.size(); node-- > 1;) {
      const Node& own = nodes_[node];
      const Kind kind = own.op->descent().kind;
      for (const size_t p : own.parameters) {
        if (kind == Kind::kProduct && p == own.parameters[0]) {
          all[p] = {unique(origins_[node]), unique(spelled_out(own.inputs[0]))};
        } else if (graph_.layout().parameters[p].size() == own.shape.width && !keeps_fields(own)) {
          all[p] = {{}, unique(origins_[node])};
        }
      }
    }
    return all;
  }

 private:
  // A value that is read twice has each place twice.
  static Origins unique(Origins origins) {
    std::map<uint64_t, uint64_t> seen;
    for (Origin& each : origins) {
      if (const uint64_t before = seen[each.label]++; before > 0)
        each.label = draw(each.label, before);
    }
    return origins;
  }

  // A node whose places are its own has no list until another needs it.
  Origins spelled_out(size_t node) const {
    if (!origins_[node].empty()) return origins_[node];
    Origins own(nodes_[node].shape.width);
    const uint64_t name = hash_text(nodes_[node].name);
    for (size_t i = 0; i < own.size(); ++i) own[i].label = draw(name, i);
    return own;
  }

  // As attention does, and a layer that treats each field alone.
  bool keeps_fields(const Node& own) const {
    return own.op->descent().kind == Kind::kOwn && own.shape.fields > 1 && !own.inputs.empty() &&
           nodes_[own.inputs[0]].shape.fields == own.shape.fields;
  }

  Origins trace_each_field(const Node& own) const {
    const Origins& input = origins_[own.inputs[0]];
    Origins found;
    for (size_t first = 0; first < input.size(); first += nodes_[own.inputs[0]].shape.dim()) {
      const uint64_t field = draw(input[first].label, hash_text(own.name));
      for (size_t i = 0; i < own.shape.dim(); ++i) found.push_back({draw(field, i)});
    }
    return found;
  }

  Origins trace(size_t node) {
    const Node& own = nodes_[node];
    const Descent descent = own.op->descent();
    Origins found;
    if (keeps_fields(own)) return trace_each_field(own);
    if (descent.kind == Kind::kSame) return trace_same(own);
    if (descent.kind == Kind::kFields) return trace_fields(own);
    if (descent.kind == Kind::kPairs) return trace_pairs(own.inputs[0]);
    if (descent.kind != Kind::kJoined && descent.kind != Kind::kPart) return found;
    for (const size_t input : own.inputs)
      std::ranges::copy(spelled_out(input), std::back_inserter(found));
    const auto first = found.begin() + static_cast<ptrdiff_t>(descent.first);
    return {first, first + static_cast<ptrdiff_t>(own.shape.width)};
  }

  // A product that is added to columns or multiplied with them, as in a cross, takes their places.
  Origins trace_same(const Node& own) {
    const auto is_alike = [&](size_t input) {
      return nodes_[input].shape.width == own.shape.width;
    };
    const auto leader = std::ranges::find_if(
        own.inputs, [&](size_t input) { return is_alike(input) && !origins_[input].empty(); });
    if (leader == own.inputs.end()) return {};
    for (size_t input : own.inputs) {
      while (is_alike(input) && origins_[input].empty()) {
        origins_[input] = origins_[*leader];
        if (nodes_[input].op->descent().kind == Kind::kSame) input = nodes_[input].inputs[0];
      }
    }
    return origins_[*leader];
  }

  Origins trace_fields(const Node& own) const {
    Origins found;
    std::map<std::string, uint64_t> seen;  // A history has several of one name.
    for (const size_t column : own.op->traits().columns) {
      const std::string name = lowercase(graph_.signature().sparse_columns[column]);
      const uint64_t field =
          draw(draw(draw(hash_text(own.name), hash_text(name)), seen[name]++), own.shape.dim());
      for (size_t i = 0; i < own.shape.dim(); ++i)
        found.push_back({draw(field, i), is_blank_(column)});
    }
    return found;
  }

  Origins trace_pairs(size_t input) const {
    const Origins all = spelled_out(input);
    const size_t dim = nodes_[input].shape.dim();
    Origins found;
    for (size_t i = dim; i < all.size(); i += dim) {
      for (size_t j = 0; j < i; j += dim)
        found.push_back(
            {mix(all[i].label) + mix(all[j].label), all[i].is_blank || all[j].is_blank});
    }
    return found;
  }

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  const std::function<bool(size_t)>& is_blank_;
  std::vector<Origins> origins_;
};

}  // namespace

std::vector<Axes> trace_parameters(const Graph& graph, Origins dense,
                                   const std::function<bool(size_t column)>& is_blank) {
  return Tracer(graph, std::move(dense), is_blank).axes();
}

}  // namespace flotilla::graph
