#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/op.h"

namespace flotilla::graph {

// The name by which a layer takes the dense columns as its input.
inline constexpr const char* kDenseInput = "dense_input";

// A checked list of layers, in which each reads only earlier ones and the last is the output.
class Graph {
 public:
  struct Node {
    std::string name;
    std::unique_ptr<Op> op;  // Null for node 0, the dense input.
    std::vector<size_t> inputs;
    Shape shape;
    size_t dense_end = 0;  // Where its dense parameters end, and those of later nodes start.
  };

  // Throws InputError, pointing at the layer that is wrong.
  Graph(const config::Value& layers, Signature signature);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Signature& signature() const { return signature_; }
  const Layout& layout() const { return layout_; }
  // The layers with every name, input and default spelled out.
  const config::Value& layers() const { return layers_; }

 private:
  void add_layer(const config::Value& spec);
  size_t find_input(const config::Value& spec, const std::string& name) const;
  void check_output(const config::Value& layers) const;

  Signature signature_;
  std::vector<Node> nodes_;
  Layout layout_;
  config::Value layers_ = config::Value::list();
};

// The Markdown reference of the keys of a layer, and of every op.
std::string layer_reference();

}  // namespace flotilla::graph
