#pragma once

#include <string>
#include <vector>

#include "config/value.h"
#include "graph/op.h"
#include "graph/signature.h"

namespace flotilla::graph {

// The name by which a layer takes the dense columns as its input.
inline constexpr const char* kDenseInput = "dense_input";

// For each node, its stage in a pipeline. The last node is in the last.
using Staging = std::vector<uint32_t>;

// The checked ops of some layers. Each node reads only earlier ones, and the last is the output.
class Graph {
 public:
  // Throws InputError, pointing at the layer that is wrong.
  Graph(const config::Value& layers, Signature signature);
  // Parameters alone, for a network that is computed elsewhere.
  Graph(Layout layout, Signature signature)
      : signature_(std::move(signature)), nodes_{{kDenseInput}}, layout_(std::move(layout)) {}

  const std::vector<Node>& nodes() const { return nodes_; }
  const Signature& signature() const { return signature_; }
  const Layout& layout() const { return layout_; }
  // The layers with every name, input and default spelled out.
  const config::Value& layers() const { return layers_; }

  // The node of a layer's output. `source` is blamed if there is no such layer.
  size_t find_layer(const std::string& name, const config::Value& source) const;
  // Whether an op needs the examples' seeds.
  bool draws() const;
  // Whether in training an example's output depends on the others.
  bool mixes_rows() const;
  // A node's place among `layers`.
  size_t layer_of(size_t node) const { return layer_of_[node]; }
  // What the layers' keys say. Empty if none has a `stage`.
  const Staging& written_staging() const { return written_; }

  // One stage as a graph of its own, with the same numbers for nodes and parameters. A value of an
  // earlier stage is read from `Feed::border`, and unless the stage is the last, a further node
  // writes there what later ones need. Its layout has room only for its own parameters.
  Graph stage(const Staging& staging, size_t number) const;
  // The nodes whose values cross into a stage and out of it, and their floats for each example.
  struct Crossing {
    std::vector<size_t> nodes;
    size_t width = 0;
  };
  const Crossing& imports() const { return imports_; }
  const Crossing& exports() const { return exports_; }

 private:
  class Reader;

  Crossing crossing_into(const Staging& staging, size_t number) const;
  void keep_own_parameters(bool has_tables);

  Signature signature_;
  std::vector<Node> nodes_;
  Layout layout_;
  config::Value layers_ = config::Value::list();
  std::vector<size_t> layer_of_{0};
  Staging written_;
  Crossing imports_;
  Crossing exports_;
};

// The Markdown reference of the keys of a layer, and of every type.
std::string layer_reference();

}  // namespace flotilla::graph
