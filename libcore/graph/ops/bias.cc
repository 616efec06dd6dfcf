#include "graph/op.h"

namespace flotilla::graph {
namespace {

class Bias final : public Op {
 public:
  Shape bind(const Binding& binding) override {
    bias_ = binding.dense_parameter("bias", {binding.inputs[0].width}, {});
    return {binding.inputs[0].width, binding.inputs[0].fields};
  }

  void forward(const Frame& frame) const override {
    frame.device.copy(frame.inputs[0], frame.output);
    frame.device.activate(backend::Activation::kNone, frame.feed.weights + bias_, frame.output);
  }

  void backward(const Frame& frame) const override {
    frame.device.activate_backward(backend::Activation::kNone, frame.output, frame.d_output,
                                   frame.feed.d_weights + bias_);
    if (Gradient* dx = frame.d_inputs[0]) dx->add(frame.device, frame.d_output);
  }

 private:
  size_t bias_ = 0;
};

}  // namespace

OpType bias_op() {
  return {"bias", "Adds the parameter `<layer>.bias`, which starts at zero.", 1, 1, make_op<Bias>};
}

}  // namespace flotilla::graph
