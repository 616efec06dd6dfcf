#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

// y = activation(x * transpose(weight) + bias), with the weight as [units, inputs].
class DenseOp final : public Op {
 public:
  DenseOp(backend::Activation activation, size_t fields, bool reads_rectified)
      : activation_(activation), fields_(fields), reads_rectified_(reads_rectified) {}

  Traits traits() const override {
    return {.keeps_output = activation_ != backend::Activation::kNone,
            .is_packed = fields_ > 1,
            .multiplies = true};
  }
  Descent descent() const override {
    return fields_ == 1 ? Descent{Descent::Kind::kProduct} : Descent();
  }

  void forward(const Frame& frame) const override {
    const Matrix y = fields_of(frame.output, fields_);
    frame.device.product({.a = fields_of(frame.inputs[0], fields_),
                          .b = weight(frame),
                          .transpose_b = true,
                          .out = y,
                          .sparse_a = reads_rectified_,
                          .precision = frame.precision});
    frame.device.activate(activation_, frame.weights.size() > 1 ? frame.weights[1] : nullptr, y);
  }

  void backward(const Frame& frame) const override {
    const ConstMatrix w = weight(frame);
    const Matrix dy = fields_of(frame.d_output, fields_);
    const bool rectifies = activation_ == backend::Activation::kRelu;
    frame.device.activate_backward(activation_, fields_of(frame.output, fields_), dy,
                                   frame.weights.size() > 1 ? frame.d_weights[1] : nullptr);
    frame.device.product({.a = dy,
                          .transpose_a = true,
                          .b = fields_of(frame.inputs[0], fields_),
                          .out = {frame.d_weights[0], w.rows, w.columns},
                          .sparse_a = rectifies,
                          .precision = frame.precision});
    if (Gradient* dx = frame.d_inputs[0]) {
      frame.device.product({.a = dy,
                            .b = w,
                            .out = fields_of(dx->matrix, fields_),
                            .accumulate = dx->adds(),
                            .sparse_a = rectifies,
                            .precision = frame.precision});
    }
  }

  std::string to_onnx(const Translation& t) const override {
    std::vector<Onnx::Name> terms = t.weights;
    terms.insert(terms.begin(),
                 fields_ > 1 ? t.onnx.flat(t.inputs[0], t.widths[0] / fields_) : t.inputs[0]);
    const auto y = t.onnx.activate(activation_, t.onnx.add("Gemm", terms, {{"transB", 1}}));
    return fields_ > 1 ? t.onnx.flat(y, t.width) : y;
  }

 private:
  ConstMatrix weight(const Frame& frame) const {
    return {frame.weights[0], frame.output.columns / fields_, frame.inputs[0].columns / fields_};
  }

  const backend::Activation activation_;
  const size_t fields_;
  const bool reads_rectified_;
};

class Dense final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("units", options_.units, "The width of the output.").range(1, kMaxWidth);
    options_.activation.declare(section);
    section.add("bias", options_.has_bias, "Whether to add a bias.");
    section.add("per_field", options_.per_field,
                "Treat each field alone, with the same weights. Unset: the input is taken flat.");
  }

  Tensor build(const Builder& builder) const override {
    return add_dense(builder, "", builder.inputs[0], options_);
  }

 private:
  DenseOptions options_;
};

class Cross final : public Layer {
 public:
  void declare(config::Section& section) override {
    section
        .add("rank", rank_,
             "Make W the product of `<layer>.weight` and `<layer>.down_weight`, through so many "
             "units.")
        .range(1, kMaxWidth);
  }

  Tensor build(const Builder& builder) const override {
    const Tensor first = builder.inputs[0];
    const Tensor last = builder.inputs.back();
    const Tensor low =
        rank_ ? add_dense(builder, "down_", last, {.units = *rank_, .has_bias = false}) : last;
    const Tensor mixed = add_dense(builder, "", low, {static_cast<int64_t>(last.shape.width)});
    const auto function = [](const Map::Arguments& x) {
      return x.inputs[0] * x.inputs[1] + x.inputs[2];
    };
    return add_map(builder, "", {.function = function, .inputs = 3}, {first, mixed, last});
  }

 private:
  std::optional<int64_t> rank_;
};

}  // namespace

Tensor add_dense(const Builder& builder, const std::string& prefix, Tensor x,
                 const DenseOptions& options) {
  const bool per_field = options.per_field.value_or(false);
  const auto units = static_cast<size_t>(options.units);
  const size_t fields = per_field ? x.shape.fields : 1;
  const size_t terms = x.shape.width / fields;
  std::vector parameters{
      builder.parameter(prefix + "weight", {units, terms}, initializer_for(terms))};
  if (options.has_bias)
    parameters.push_back(builder.parameter(prefix + "bias", {units}, initializer_for(terms)));
  const backend::Activation activation = options.activation.built_in();
  const Shape shape{fields * units, fields, activation == backend::Activation::kRelu,
                    per_field ? x.shape.height : 0};
  const Tensor y = builder.add(prefix + "product",
                               std::make_shared<DenseOp>(activation, fields, x.shape.rectified),
                               {x}, shape, parameters);
  return options.activation.add_rest(builder, prefix, y);
}

std::vector<LayerType> dense_layers() {
  return {{"dense",
           "A fully connected layer. Its parameters, `<layer>.weight` and `<layer>.bias`, start "
           "uniform in ±1/√inputs.",
           1, 1, make_layer<Dense>},
          {"cross", "DCN-v2's x0 · (W x + b) + x, of the inputs x0 and x. A lone input is both.", 1,
           2, make_layer<Cross>}};
}

}  // namespace flotilla::graph
