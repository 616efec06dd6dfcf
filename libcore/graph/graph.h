#pragma once

#include <string>
#include <vector>

#include "config/value.h"
#include "graph/op.h"
#include "graph/signature.h"

namespace flotilla::graph {

// The name by which a layer takes the dense columns as its input.
inline constexpr const char* kDenseInput = "dense_input";

// The checked ops of some layers. Each node reads only earlier ones, and the last is the output.
class Graph {
 public:
  // Throws InputError, pointing at the layer that is wrong.
  Graph(const config::Value& layers, Signature signature);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Signature& signature() const { return signature_; }
  const Layout& layout() const { return layout_; }
  // The layers with every name, input and default spelled out.
  const config::Value& layers() const { return layers_; }

  // The node of a layer's output. `source` is blamed if there is no such layer.
  size_t find_layer(const std::string& name, const config::Value& source) const;

 private:
  class Reader;

  Signature signature_;
  std::vector<Node> nodes_;
  Layout layout_;
  config::Value layers_ = config::Value::list();
};

// The Markdown reference of the keys of a layer, and of every type.
std::string layer_reference();

}  // namespace flotilla::graph
