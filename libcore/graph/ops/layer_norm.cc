#include "backend/kernel.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

class NormalizeOp final : public Op {
 public:
  explicit NormalizeOp(backend::Normalize kernel) : kernel_(kernel) {}

  Traits traits() const override { return {.is_packed = true}; }
  Descent descent() const override { return {Descent::Kind::kSame}; }
  void forward(const Frame& frame) const override { run(frame, frame.output, nullptr); }
  void backward(const Frame& frame) const override {
    run(frame, frame.d_inputs[0]->sum(frame.device), frame.d_output.data);
  }
  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    const auto total = [&](const Onnx::Name& x) {
      return kernel_.standardizes ? o.add("ReduceMean", {x}, {{"axes", Onnx::sizes(1)}})
                                  : o.sum(x, 1, true);
    };
    auto x = o.flat(t.inputs[0], kernel_.size);
    if (kernel_.standardizes) x = o.add("Sub", {x, total(x)});
    const auto square = o.add("Add", {total(o.add("Mul", {x, x})), o.number(kernel_.epsilon)});
    return o.flat(o.add("Div", {x, o.add("Sqrt", {square})}), t.width);
  }

 private:
  void run(const Frame& frame, Matrix out, const float* dy) const {
    backend::Normalize kernel = kernel_;
    kernel.x = frame.inputs[0].data;
    kernel.out = out.data;
    kernel.dy = dy;
    frame.device.run({kernel, out.rows * out.columns / kernel.size});
  }

  const backend::Normalize kernel_;
};

Tensor add_normalize(const Builder& builder, bool standardizes, double epsilon) {
  Tensor x = builder.inputs[0];
  if (x.shape.dim() == 1)
    builder.fail("a field of one value cannot be normalised; `reshape` makes the input flat");
  x.shape.rectified = false;
  const backend::Normalize kernel{x.shape.dim(), standardizes, static_cast<float>(epsilon)};
  return builder.add("normalize", std::make_shared<NormalizeOp>(kernel), {x}, x.shape);
}

class LayerNorm final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("epsilon", epsilon_, "It is added to the variance.").range(1e-30, 1);
  }

  Tensor build(const Builder& builder) const override {
    const Tensor x = add_normalize(builder, true, epsilon_);
    const size_t dim = x.shape.dim();
    const auto function = [](const Map::Arguments& a) {
      return a.inputs[0] * a.parameters[0] + a.parameters[1];
    };
    return add_map(
        builder, "", {.function = function, .parameters = 2, .period = dim}, {x},
        {builder.parameter("weight", {dim}, {.scale = 1}), builder.parameter("bias", {dim}, {})});
  }

 private:
  double epsilon_ = 1e-5;
};

class UnitNorm final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    return add_normalize(builder, false, 1e-12);
  }
};

}  // namespace

std::vector<LayerType> layer_norm_layers() {
  return {{"layer_norm",
           "Gives each field the mean 0 and the variance 1, and then applies `<layer>.weight` and "
           "`<layer>.bias`.",
           1, 1, make_layer<LayerNorm>},
          {"unit_norm", "Gives each field the length 1.", 1, 1, make_layer<UnitNorm>}};
}

}  // namespace flotilla::graph
