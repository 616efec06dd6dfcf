#include <fmt/core.h>

#include <cmath>

#include "backend/kernel.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

class CompareOp final : public Op {
 public:
  explicit CompareOp(Shape history) : history_(history) {}

  Traits traits() const override { return {.is_packed = true}; }

  void forward(const Frame& frame) const override {
    frame.device.run(
        {kernel(frame, frame.output), frame.output.rows * history_.fields, history_.dim()});
  }

  void backward(const Frame& frame) const override {
    const auto target = [&](Gradient* dx) {
      return dx != nullptr ? dx->sum(frame.device).data : nullptr;
    };
    frame.device.run(
        {backend::CompareBackward{kernel(frame, frame.d_output), target(frame.d_inputs[0]),
                                  target(frame.d_inputs[1])},
         frame.output.rows, history_.dim()});
  }

  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    const Onnx::Sizes all = Onnx::sizes(history_.fields, history_.dim());
    const auto q = o.add("Expand", {o.reshape(t.inputs[0], {1, all[1]}), o.integers(all)});
    const auto k = o.reshape(t.inputs[1], all);
    return o.flat(
        o.add("Concat", {q, k, o.add("Sub", {q, k}), o.add("Mul", {q, k})}, {{"axis", 2}}),
        t.width);
  }

 private:
  backend::Compare kernel(const Frame& frame, Matrix out) const {
    return {history_.fields, history_.dim(), frame.inputs[0].data, frame.inputs[1].data, out.data};
  }

  const Shape history_;
};

class Attention final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.choice("score", score_, {"mlp", "dot"},
                   "Of a field k against the query q: DIN's layers over q, k, q − k and q · k, or "
                   "the dot product over √dim.");
    section.add("hidden", hidden_, "The widths of those layers, `<layer>.score1_weight` and so on.")
        .range(1, kMaxWidth)
        .only_with("score mlp", [this] { return score_ == Score::kMlp; });
    activation_.declare(section, "Of those layers.").only_with("score mlp", [this] {
      return score_ == Score::kMlp;
    });
    section.add("softmax", normalizes_,
                "Make the weights add up to 1. Otherwise they are the scores.");
  }

  Tensor build(const Builder& builder) const override {
    Tensor query = builder.inputs[0];
    const Tensor history = builder.inputs[1];
    const size_t length = history.shape.fields;
    const size_t dim = history.shape.dim();
    if (query.shape.width != dim) {
      builder.fail(
          fmt::format("the query is {} wide, and each field of the history {}; give them one "
                      "width, and list the query first",
                      query.shape.width, dim));
    }
    query.shape.fields = 1;
    Tensor weights = score_ == Score::kMlp ? layered_scores(builder, query, history)
                                           : dot_scores(builder, query, history);
    if (normalizes_) weights = add_softmax(builder, weights, length, history);
    weights.shape.fields = 1;
    return add_matmul(builder, weights, false, history, false);
  }

 private:
  enum class Score { kMlp, kDot };

  static Tensor dot_scores(const Builder& builder, Tensor query, Tensor history) {
    const auto function = [factor = 1 / std::sqrt(static_cast<float>(query.shape.width))](
                              const Map::Arguments& x) { return x.inputs[0] * factor; };
    return add_map(builder, "scale", {function},
                   {add_matmul(builder, query, false, history, true)});
  }

  // A softmax would cancel the last bias.
  Tensor layered_scores(const Builder& builder, Tensor query, Tensor history) const {
    Tensor x = builder.add("compare", std::make_shared<CompareOp>(history.shape), {query, history},
                           {4 * history.shape.width, history.shape.fields});
    for (size_t i = 0; i < hidden_.size(); ++i)
      x = add_dense(builder, fmt::format("score{}_", i + 1), x,
                    {hidden_[i], activation_, true, true});
    return add_dense(builder, "score_", x, {.has_bias = !normalizes_, .per_field = true});
  }

  Score score_ = Score::kMlp;
  std::vector<int64_t> hidden_{32};
  ActivationChoice activation_{"prelu"};
  bool normalizes_ = true;
};

}  // namespace

std::vector<LayerType> attention_layers() {
  return {{"attention",
           "A weighted sum of a history's fields. Its inputs are a query and the history. A field "
           "of zeros, which is padding or an unknown id, is masked.",
           2, 2, make_layer<Attention>}};
}

}  // namespace flotilla::graph
