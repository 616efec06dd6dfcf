// Ops that combine inputs of one width, element by element.
#include <fmt/core.h>

#include "graph/op.h"

namespace flotilla::graph {
namespace {

class Elementwise : public Op {
 public:
  Shape bind(const Binding& binding) override {
    for (const Shape& input : binding.inputs) {
      if (input.width != binding.inputs[0].width) {
        binding.spec.fail(fmt::format("its inputs are {} and {} wide; give them one width",
                                      binding.inputs[0].width, input.width));
      }
    }
    return {binding.inputs[0].width, binding.inputs[0].fields};
  }
};

class Add final : public Elementwise {
 public:
  void forward(const Frame& frame) const override {
    frame.device.copy(frame.inputs[0], frame.output);
    for (const ConstMatrix& input : frame.inputs.subspan(1)) frame.device.add(input, frame.output);
  }

  void backward(const Frame& frame) const override {
    for (Gradient* dx : frame.d_inputs) {
      if (dx != nullptr) dx->add(frame.device, frame.d_output);
    }
  }
};

class Multiply final : public Elementwise {
 public:
  void forward(const Frame& frame) const override {
    frame.device.zero(frame.output);
    frame.device.multiply_add(frame.inputs[0], frame.inputs[1], frame.output);
  }

  void backward(const Frame& frame) const override {
    for (size_t i = 0; i < 2; ++i) {
      if (Gradient* dx = frame.d_inputs[i]) {
        frame.device.multiply_add(frame.d_output, frame.inputs[1 - i], dx->sum(frame.device));
      }
    }
  }
};

}  // namespace

OpType add_op() {
  return {"add", "The sum of inputs of one width.", 1, kMaxInputs, make_op<Add>};
}

OpType multiply_op() {
  return {"multiply", "The product of two inputs of one width, element by element.", 2, 2,
          make_op<Multiply>};
}

}  // namespace flotilla::graph
