// The parts of layers that other layers are built from. A `prefix` starts the names of their nodes
// and parameters.
#pragma once

#include "graph/layer.h"
#include "graph/map.h"

namespace flotilla::graph {

// elementwise.cc. The inputs must have one width, and the result has the first one's shape.
Tensor add_map(const Builder& builder, const std::string& part, const Map& map,
               const std::vector<Tensor>& inputs, std::vector<size_t> parameters = {});

// activation.cc. The first four are those of `backend::Activation`.
class ActivationChoice {
 public:
  ActivationChoice() = default;
  explicit ActivationChoice(const std::string& name);
  config::Option& declare(config::Section& section,
                          const std::string& help = "Applied to the output.");
  // What a product applies by itself.
  backend::Activation built_in() const;
  // Both may add nothing. The second leaves out one that is built in.
  Tensor add(const Builder& builder, const std::string& prefix, Tensor x) const;
  Tensor add_rest(const Builder& builder, const std::string& prefix, Tensor x) const;

 private:
  size_t number_ = 0;
};

// batch_norm.cc
Tensor add_dice(const Builder& builder, const std::string& prefix, Tensor x);

// dense.cc
struct DenseOptions {
  int64_t units = 1;
  ActivationChoice activation;
  bool has_bias = true;
  std::optional<bool> per_field;
};
Tensor add_dense(const Builder& builder, const std::string& prefix, Tensor x,
                 const DenseOptions& options);

// concat.cc
Tensor add_concat(const Builder& builder, const std::vector<Tensor>& inputs);

// embedding.cc. Its parameters count ids if they are a `statistic`.
Tensor add_lookup(const Builder& builder, const std::vector<size_t>& columns, size_t dim,
                  bool summed, std::optional<Statistic> statistic = std::nullopt);

// softmax.cc. Over each run of `size` floats. A mask has a field for each of them.
Tensor add_softmax(const Builder& builder, Tensor x, size_t size, std::optional<Tensor> mask);

// matmul.cc. Each example's fields are the rows of its matrix.
Tensor add_matmul(const Builder& builder, Tensor a, bool transpose_a, Tensor b, bool transpose_b);

}  // namespace flotilla::graph
