#include <cmath>

#include "graph/op.h"

namespace flotilla::graph {
namespace {

// y = activation(x * transpose(weight) + bias), with the weight as [units, inputs].
class Dense final : public Op {
 public:
  void declare(config::Section& section) override {
    section.add("units", units_, "The width of the output.").range(1, kMaxWidth);
    section.choice("activation", activation_, {"none", "relu", "sigmoid", "tanh"},
                   "Applied to the output.");
    section.add("bias", has_bias_, "Whether to add a bias.");
  }

  Shape bind(const Binding& binding) override {
    const auto units = static_cast<size_t>(units_);
    const size_t inputs = binding.inputs[0].width;
    const Initializer initializer{Initializer::Type::kUniform,
                                  1 / std::sqrt(static_cast<double>(inputs))};
    weight_ = binding.dense_parameter("weight", {units, inputs}, initializer);
    if (has_bias_) bias_ = binding.dense_parameter("bias", {units}, initializer);
    reads_rectified_ = binding.inputs[0].rectified;
    return {.width = units, .rectified = rectifies()};
  }

  void forward(const Frame& frame) const override {
    frame.device.product({.a = frame.inputs[0],
                          .b = weight(frame),
                          .transpose_b = true,
                          .out = frame.output,
                          .sparse_a = reads_rectified_});
    frame.device.activate(activation_, has_bias_ ? frame.feed.weights + bias_ : nullptr,
                          frame.output);
  }

  void backward(const Frame& frame) const override {
    const ConstMatrix w = weight(frame);
    frame.device.activate_backward(activation_, frame.output, frame.d_output,
                                   has_bias_ ? frame.feed.d_weights + bias_ : nullptr);
    frame.device.product({.a = frame.d_output,
                          .transpose_a = true,
                          .b = frame.inputs[0],
                          .out = {frame.feed.d_weights + weight_, w.rows, w.columns},
                          .sparse_a = rectifies()});
    if (Gradient* dx = frame.d_inputs[0]) {
      frame.device.product({.a = frame.d_output,
                            .b = w,
                            .out = dx->matrix,
                            .accumulate = dx->written,
                            .sparse_a = rectifies()});
      dx->written = true;
    }
  }

 private:
  bool rectifies() const { return activation_ == backend::Activation::kRelu; }
  ConstMatrix weight(const Frame& frame) const {
    return {frame.feed.weights + weight_, frame.output.columns, frame.inputs[0].columns};
  }

  int64_t units_ = 1;
  backend::Activation activation_ = backend::Activation::kNone;
  bool has_bias_ = true;
  bool reads_rectified_ = false;
  size_t weight_ = 0;
  size_t bias_ = 0;
};

}  // namespace

OpType dense_op() {
  return {"dense",
          "A fully connected layer. Its parameters, `<layer>.weight` and `<layer>.bias`, start "
          "uniform in ±1/√inputs.",
          1, 1, make_op<Dense>};
}

}  // namespace flotilla::graph
