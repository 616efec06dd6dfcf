#pragma once

#include "config/section.h"
#include "graph/op.h"
#include "graph/signature.h"

namespace flotilla::graph {

// The output of a node.
struct Tensor {
  size_t node = 0;
  Shape shape;
};

// Adds one layer's ops and parameters to a graph.
struct Builder {
  // Throws an InputError that names the layer and its inputs' shapes.
  [[noreturn]] void fail(std::string_view problem) const;

  // Finds or makes the dense parameter "<owner>.<suffix>", and returns its number.
  size_t parameter(const std::string& suffix, std::vector<size_t> shape, Initializer initializer,
                   std::optional<Statistic> statistic = std::nullopt) const;
  // Finds or makes the parameter "<owner>.<table>" in the column's table.
  backend::Lookup::Field sparse_parameter(size_t column, size_t dim, Initializer initializer,
                                          std::optional<Statistic> statistic) const;
  // The places of a name among the sparse columns. A history has several.
  std::vector<size_t> columns_of(const std::string& name, const config::Value& source) const;

  // The node is called "<layer>/<part>", until it turns out to be the layer's last.
  Tensor add(const std::string& part, std::shared_ptr<const Op> op, const std::vector<Tensor>& read,
             Shape shape, std::vector<size_t> parameters = {}) const;

  const config::Value& spec;
  const std::string layer;
  const std::string owner;  // The layer whose parameters it uses.
  const std::vector<Tensor> inputs;
  Signature& signature;
  Layout& layout;
  std::vector<Node>& nodes;
};

// An entry of `model.layers`: its keys, its shape rule, and the ops that it stands for.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void declare(config::Section& /*section*/) {}
  // The result is the last node that it adds.
  virtual Tensor build(const Builder& builder) const = 0;
};

struct LayerType {
  std::string name;
  std::string help;
  size_t least_inputs;
  size_t most_inputs;
  std::function<std::unique_ptr<Layer>()> make;
};

// Each file ops/NAME.cc lists its own in `NAME_layers()`.
const std::vector<LayerType>& layer_types();

template <class T>
std::unique_ptr<Layer> make_layer() {
  return std::make_unique<T>();
}

// What PyTorch gives the weights and the bias of a product with so many terms.
Initializer initializer_for(size_t terms);

inline constexpr size_t kMaxInputs = 1024;
inline constexpr double kMaxWidth = 1 << 22;

}  // namespace flotilla::graph
