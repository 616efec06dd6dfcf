#include "backend/kernel.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

class SoftmaxOp final : public Op {
 public:
  explicit SoftmaxOp(size_t size) : size_(size) {}

  Traits traits() const override {
    return {.kept_inputs = 0, .keeps_output = true, .is_packed = true};
  }
  Descent descent() const override { return {Descent::Kind::kSame}; }

  void forward(const Frame& frame) const override {
    backend::Softmax kernel{size_, frame.inputs[0].data, frame.output.data};
    if (frame.inputs.size() > 1) {
      kernel.mask_size = frame.inputs[1].columns / frame.output.columns;
      kernel.mask = frame.inputs[1].data;
    }
    frame.device.run({kernel, runs(frame)});
  }

  void backward(const Frame& frame) const override {
    if (frame.inputs.size() > 1 && frame.d_inputs[1] != nullptr)
      frame.d_inputs[1]->sum(frame.device);
    if (Gradient* dx = frame.d_inputs[0])
      frame.device.run({backend::SoftmaxBackward{size_, frame.output.data, frame.d_output.data,
                                                 dx->sum(frame.device).data},
                        runs(frame)});
  }

  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    const auto x = o.flat(t.inputs[0], size_);
    if (t.inputs.size() == 1) return o.flat(o.add("Softmax", {x}), t.width);
    const auto mask = o.reshape(t.inputs[1], Onnx::sizes(size_, t.widths[1] / t.width));
    const auto is_open = o.add("Greater", {o.sum(o.add("Abs", {mask}), 2, false), o.number(0)});
    const auto shares = o.add("Softmax", {o.add("Where", {is_open, x, o.number(-1e38F)})});
    return o.flat(o.add("Where", {is_open, shares, o.number(0)}), t.width);
  }

 private:
  size_t runs(const Frame& frame) const { return frame.output.rows * frame.output.columns / size_; }

  const size_t size_;
};

class SoftmaxLayer final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    const Tensor x = builder.inputs[0];
    const bool is_masked = builder.inputs.size() > 1;
    if (is_masked && builder.inputs[1].shape.fields != x.shape.width)
      builder.fail("the mask needs one field for each value of the first input");
    if (x.shape.width == 1) builder.fail("the softmax of one value is always 1; give it more");
    return add_softmax(builder, x, x.shape.dim() > 1 ? x.shape.dim() : x.shape.width,
                       is_masked ? std::optional(builder.inputs[1]) : std::nullopt);
  }
};

}  // namespace

Tensor add_softmax(const Builder& builder, Tensor x, size_t size, std::optional<Tensor> mask) {
  x.shape.rectified = false;
  return builder.add("softmax", std::make_shared<SoftmaxOp>(size),
                     mask ? std::vector{x, *mask} : std::vector{x}, x.shape);
}

std::vector<LayerType> softmax_layers() {
  return {{"softmax",
           "Over each field, or over all of them if each is one value. A second input is a mask, "
           "with a field for each value: one of zeros gets no share.",
           1, 2, make_layer<SoftmaxLayer>}};
}

}  // namespace flotilla::graph
