// What an op is: its options, its shape rule, its forward pass and its gradient, in one class.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/device.h"
#include "config/section.h"
#include "tensor/layout.h"

namespace flotilla::graph {

// A task: some neighbouring outputs of the last layer, and the loss that they go into.
struct Head {
  backend::Loss loss = backend::Loss::kBinary;
  size_t width = 1;
  float factor = 1;
  std::string name;
};

// What the data gives a model, and what the loss needs from it.
struct Signature {
  size_t outputs() const;
  // One example's outputs, on the host, as they would be had no negatives been dropped.
  void correct(const float* outputs, float* corrected) const;
  // The same as probabilities, or unchanged for regression.
  void score(const float* outputs, float* scores) const;

  size_t dense_width = 0;
  std::vector<std::string> sparse_columns;  // A history has several of one name.
  std::vector<std::string> tables;          // The name of each sparse column's table.
  std::vector<Head> heads{Head()};
  size_t most_items = 0;
  float logit_shift = 0;  // Only with one binary task.
};

// One example's part of a value: `fields` runs of equal length, `width` floats in all.
struct Shape {
  size_t width = 0;
  size_t fields = 1;
  bool rectified = false;  // It has passed a ReLU, and so is mostly zeros.
};

// What an op sees while the graph is built.
struct Binding {
  // Makes the parameter "<layer>.<suffix>" and returns its offset among the dense weights.
  size_t dense_parameter(const std::string& suffix, std::vector<size_t> shape,
                         Initializer initializer) const;
  // Finds or makes the parameter "<layer>.<table>" in the column's table.
  backend::Lookup::Field sparse_parameter(size_t column, size_t dim, Initializer initializer) const;

  const config::Value& spec;
  const std::string& layer;
  const std::vector<Shape>& inputs;
  const Signature& signature;
  Layout& layout;
};

// One batch and the parameters that it needs, on the device. Gradients have their weights' layout.
struct Feed {
  size_t examples = 0;
  const float* dense_input = nullptr;
  backend::Cells cells;
  const float* labels = nullptr;  // For each example, one for each task.
  const float* weights = nullptr;
  const float* rows = nullptr;
  float* d_weights = nullptr;
  float* d_rows = nullptr;
  double* loss = nullptr;  // Summed over the examples.
  const float* example_weights = nullptr;
};

// The gradient of a value, to which every op that reads the value contributes.
struct Gradient {
  // For adding to. It is zeroed first if nothing has been written.
  Matrix sum(const backend::Device& device) {
    if (!written) device.zero(matrix);
    written = true;
    return matrix;
  }
  void add(const backend::Device& device, ConstMatrix part) {
    if (part.data != matrix.data) written ? device.add(part, matrix) : device.copy(part, matrix);
    written = true;
  }

  Matrix matrix;
  bool written = false;
};

// What an op sees while it runs.
struct Frame {
  const backend::Device& device;
  const Feed& feed;
  std::span<const ConstMatrix> inputs;
  Matrix output;
  std::span<Gradient* const> d_inputs;  // Null for an input that needs no gradient.
  Matrix d_output;                      // The op may overwrite it.
};

// An op is immutable once bound, so threads share it.
class Op {
 public:
  virtual ~Op() = default;
  virtual void declare(config::Section& /*section*/) {}
  // Checks the inputs, makes the parameters and returns the output's shape.
  virtual Shape bind(const Binding& binding) = 0;
  // Whether its output starts with its first input, which may then be given that very memory.
  virtual bool extends_input() const { return false; }
  virtual void forward(const Frame& frame) const = 0;
  // Contributes to the inputs' gradients, sets those of its dense parameters, and adds to those
  // of its rows.
  virtual void backward(const Frame& frame) const = 0;
};

struct OpType {
  std::string name;
  std::string help;
  size_t least_inputs;
  size_t most_inputs;
  std::unique_ptr<Op> (*make)();
};

const std::vector<OpType>& op_types();

template <class T>
std::unique_ptr<Op> make_op() {
  return std::make_unique<T>();
}

inline constexpr size_t kMaxInputs = 1024;
inline constexpr double kMaxWidth = 1 << 20;

// One for each op in ops/.
OpType add_op();
OpType bias_op();
OpType concat_op();
OpType dense_op();
OpType embedding_op();
OpType fm_op();
OpType multiply_op();

}  // namespace flotilla::graph
