// The products of all pairs of an example's fields.
#include "backend/kernel.h"
#include "graph/layer.h"
#include "graph/onnx.h"

namespace flotilla::graph {
namespace {

class PairSumOp final : public Op {
 public:
  explicit PairSumOp(size_t dim) : dim_(dim) {}

  Traits traits() const override { return {}; }

  void forward(const Frame& frame) const override {
    frame.device.pair_products(frame.inputs[0], dim_, frame.output);
  }

  void backward(const Frame& frame) const override {
    frame.device.pair_products_backward(frame.inputs[0], dim_, frame.d_output,
                                        frame.d_inputs[0]->sum(frame.device));
  }

  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    const auto x = o.reshape(t.inputs[0], Onnx::sizes(t.widths[0] / dim_, dim_));
    const auto total = o.sum(x, 1, false);
    const auto twice =
        o.add("Sub", {o.add("Mul", {total, total}), o.sum(o.add("Mul", {x, x}), 1, false)});
    return o.add("Mul", {t.width == 1 ? o.sum(twice, 1, true) : twice, o.number(0.5F)});
  }

 private:
  const size_t dim_;
};

// The scratch has the square of each example's products.
class PairListOp final : public Op {
 public:
  explicit PairListOp(Shape input) : fields_(input.fields), dim_(input.dim()) {}

  Traits traits() const override { return {.is_packed = true, .scratch = fields_ * fields_}; }
  Descent descent() const override { return {Descent::Kind::kPairs}; }

  void forward(const Frame& frame) const override {
    const ConstMatrix x{frame.inputs[0].data, fields_, dim_};
    frame.device.products(
        {.a = x, .b = x, .transpose_b = true, .out = {frame.scratch, fields_, fields_}},
        frame.output.rows);
    move(frame, false, frame.output);
  }

  void backward(const Frame& frame) const override {
    Gradient& dx = *frame.d_inputs[0];
    move(frame, true, frame.d_output);
    frame.device.products({.a = {frame.scratch, fields_, fields_},
                           .b = {frame.inputs[0].data, fields_, dim_},
                           .out = {dx.matrix.data, fields_, dim_},
                           .accumulate = dx.adds()},
                          frame.output.rows);
  }

  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    Onnx::Sizes below;
    for (size_t at = 0; at < fields_ * fields_; ++at) {
      if (at % fields_ < at / fields_) below.push_back(static_cast<int64_t>(at));
    }
    const auto x = o.reshape(t.inputs[0], Onnx::sizes(fields_, dim_));
    const auto square = o.flat(o.add("MatMul", {x, o.transpose(x, {0, 2, 1})}), fields_ * fields_);
    return o.add("Gather", {square, o.integers(below)}, {{"axis", 1}});
  }

 private:
  void move(const Frame& frame, bool unfolds, Matrix rows) const {
    frame.device.run(
        {backend::Triangle{fields_, unfolds, frame.scratch, rows}, rows.rows * fields_, fields_});
  }

  const size_t fields_;
  const size_t dim_;
};

class FactorizationMachine final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("per_dimension", per_dimension_,
                "Give a sum for each dimension of the vectors, and not their total.");
  }

  Tensor build(const Builder& builder) const override {
    const Shape input = builder.inputs[0].shape;
    if (input.fields < 2) {
      builder.fail(
          "a factorization machine needs an embedding of two or more sparse columns, with "
          "combine: concat");
    }
    return builder.add("", std::make_shared<PairSumOp>(input.dim()), builder.inputs,
                       {per_dimension_ ? input.dim() : 1});
  }

 private:
  bool per_dimension_ = false;
};

class DotInteraction final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    const Shape input = builder.inputs[0].shape;
    if (input.fields < 2)
      builder.fail(
          "it needs two or more fields of one width; give all that you concatenate the same");
    return builder.add("", std::make_shared<PairListOp>(input), builder.inputs,
                       {input.fields * (input.fields - 1) / 2});
  }
};

}  // namespace

std::vector<LayerType> interaction_layers() {
  return {
      {"fm", "A factorization machine: the dot products of all pairs of fields, added up.", 1, 1,
       make_layer<FactorizationMachine>},
      {"dot_interaction",
       "DLRM's dot product of each pair of fields, in the order (1, 0), (2, 0), (2, 1) and so on.",
       1, 1, make_layer<DotInteraction>}};
}

}  // namespace flotilla::graph
