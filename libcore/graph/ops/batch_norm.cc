#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

// Standardises each channel over the batch, and applies a tail to the result and the input.
// Its parameters are the running mean and variance, and then the tail's.
class BatchNormOp final : public Op {
 public:
  BatchNormOp(Map tail, float epsilon)
      : tail_(std::move(tail)), channels_(tail_.period), epsilon_(epsilon) {
    const auto v = Expression::vector;
    const Expression x = Expression::matrix(kInput);
    std::vector<Expression> variables{0, Expression::matrix(kInput)};
    for (size_t i = 0; i < tail_.parameters; ++i) variables.push_back(v(kTail + i));
    const auto result = [&](const Expression& standard) {
      variables[0] = standard;
      return tail_.function({std::span(variables).first(2), std::span(variables).subspan(2)});
    };
    evaluating_ = compile({{result((x - v(kMean)) * (1 / sqrt(v(kVariance) + epsilon)))}});

    const Expression count = v(kNotes + kCount);
    const Expression mean = v(kNotes + kSum) / count;
    const Expression factor = 1 / sqrt(v(kNotes + kSquares) / count + epsilon);
    const Expression standard = (x - mean) * factor;
    const Expression y = result(standard);
    forward_ = {compile({{x, true}, {1, true}}), compile({{(x - mean) * (x - mean), true}}),
                compile({{y}})};

    const std::vector<Expression> g = gradients(y, Expression::matrix(kGradient), variables);
    std::vector<Result> sums{{g[0], true}, {g[0] * standard, true}};
    for (const Expression& each : std::span(g).subspan(2)) sums.push_back({each, true});
    const Expression centered =
        g[0] - v(kNotes + kLevel) / count - standard * (v(kNotes + kSlope) / count);
    backward_ = {compile(sums), compile({{factor * centered + g[1]}})};

    // A batch of one value has no variance to estimate, and is taken as two.
    const Expression variance = v(kNotes + kSquares) / (relu(count - 2) + 1);
    // SGD on the running figure less the batch's moves it towards the batch's. A stale running
    // figure would make that swing, so then the optimizer adds the present one, as an L2 penalty.
    const Expression rows = Expression::scalar();
    tracking_ = {compile({{rows * (v(kMean) - mean)}, {rows * (v(kVariance) - variance)}}),
                 compile({{0 - rows * mean}, {0 - rows * variance}})};
  }

  Traits traits() const override {
    return {.mixes_rows = true,
            .forward_sums = {{kSum * channels_, 2 * channels_}, {kSquares * channels_, channels_}},
            .backward_sums = {{kLevel * channels_, 2 * channels_}}};
  }
  Descent descent() const override { return {Descent::Kind::kSame}; }
  size_t notes(size_t /*examples*/) const override { return kNoteCount * channels_; }

  void forward(const Frame& frame) const override {
    backend::Operands o = operands(frame);
    o.targets = {{{note(frame, frame.phase == 0 ? kSum : kSquares)}, {note(frame, kCount)}}};
    if (frame.phase == 2) o.targets = {{{frame.output.data, frame.output.stride}}};
    frame.device.evaluate(frame.trains ? forward_.at(frame.phase) : evaluating_, o);
  }

  void backward(const Frame& frame) const override {
    backend::Operands o = operands(frame);
    o.sources[kGradient] = {frame.d_output.data, frame.d_output.stride};
    if (frame.phase == 1) {
      Gradient* dx = frame.d_inputs[0];
      if (dx == nullptr) return;
      o.targets[0] = {dx->matrix.data, dx->matrix.stride, dx->adds()};
      return frame.device.evaluate(backward_[1], o);
    }
    o.targets = {{{note(frame, kLevel)}, {note(frame, kSlope)}}};
    for (size_t i = 0; i < tail_.parameters; ++i) o.targets[2 + i] = {frame.d_weights[2 + i]};
    frame.device.evaluate(backward_[0], o);

    o.scalar = static_cast<float>(std::exchange(o.rows, 1));
    o.columns = channels_;
    o.targets = {{{frame.d_weights[0], channels_}, {frame.d_weights[1], channels_}}};
    frame.device.evaluate(tracking_[frame.has_stale_weights ? 1 : 0], o);
  }

  std::string to_onnx(const Translation& t) const override {
    std::vector<Onnx::Name> sources(kMean, t.inputs[0]);
    sources.insert(sources.end(), t.weights.begin(), t.weights.end());
    return t.onnx.evaluate(evaluating_, sources, channels_, t.width);
  }

  std::shared_ptr<const Op> followed_by(const Map& activation) const override {
    const std::optional<Map> both = compose(tail_, activation, {true});
    if (!both || tail_.role != Map::Role::kAddition ||
        kTail + both->parameters > backend::kMostOperands)
      return nullptr;
    return std::make_shared<BatchNormOp>(*both, epsilon_);
  }

 private:
  // Each note has a number for each channel. The last two sum the gradient, and that times the
  // standardised input.
  enum Note : size_t { kSum, kCount, kSquares, kLevel, kSlope, kNoteCount };
  // The formulas' sources.
  static constexpr size_t kInput = 0;
  static constexpr size_t kGradient = 1;
  static constexpr size_t kNotes = 2;
  static constexpr size_t kMean = kNotes + kNoteCount;
  static constexpr size_t kVariance = kMean + 1;
  static constexpr size_t kTail = kMean + 2;

  float* note(const Frame& frame, size_t which) const { return frame.notes + which * channels_; }

  backend::Operands operands(const Frame& frame) const {
    const ConstMatrix x = frame.inputs[0];
    backend::Operands o{x.rows, x.columns, channels_, {{{x.data, x.stride}}}};
    for (size_t i = 0; i < kNoteCount; ++i) o.sources[kNotes + i] = {note(frame, i)};
    for (size_t i = 0; i < frame.weights.size(); ++i) o.sources.at(kMean + i) = {frame.weights[i]};
    return o;
  }

  const Map tail_;
  const size_t channels_;
  const float epsilon_;
  backend::Formula evaluating_;
  std::array<backend::Formula, 3> forward_;
  std::array<backend::Formula, 2> backward_;
  std::array<backend::Formula, 2> tracking_;
};

struct Standardizing {
  double momentum = 0.1;
  double epsilon = 1e-5;
};

Tensor add_standardized(const Builder& builder, const std::string& prefix, Tensor x,
                        Standardizing settings, const Map& tail, std::vector<size_t> parameters) {
  const Statistic running{settings.momentum};
  parameters.insert(
      parameters.begin(),
      {builder.parameter(prefix + "running_mean", {tail.period}, {}, running),
       builder.parameter(prefix + "running_var", {tail.period}, {.scale = 1}, running)});
  x.shape.rectified = false;
  return builder.add(prefix + "norm",
                     std::make_shared<BatchNormOp>(tail, static_cast<float>(settings.epsilon)), {x},
                     x.shape, std::move(parameters));
}

class BatchNorm final : public Layer {
 public:
  void declare(config::Section& section) override {
    section
        .add("momentum", settings_.momentum,
             "The share of the way that the running figures move to each step's. Paddle and Keras "
             "give 1 minus this.")
        .range(0, 1);
    section.add("epsilon", settings_.epsilon, "It is added to the variance.").range(1e-30, 1);
    activation_.declare(section);
  }

  Tensor build(const Builder& builder) const override {
    const size_t channels = builder.inputs[0].shape.dim();
    const auto function = [](const Map::Arguments& a) {
      return a.inputs[0] * a.parameters[0] + a.parameters[1];
    };
    const Tensor y = add_standardized(builder, "", builder.inputs[0], settings_,
                                      {function, Map::Role::kAddition, 2, 2, channels},
                                      {builder.parameter("weight", {channels}, {.scale = 1}),
                                       builder.parameter("bias", {channels}, {})});
    return activation_.add(builder, "activation_", y);
  }

 private:
  Standardizing settings_;
  ActivationChoice activation_;
};

}  // namespace

Tensor add_dice(const Builder& builder, const std::string& prefix, Tensor x) {
  const auto function = [](const Map::Arguments& a) {
    const Expression p = sigmoid(a.inputs[0]);
    return a.inputs[1] * (p + (1 - p) * a.parameters[0]);
  };
  return add_standardized(builder, prefix, x, {.epsilon = 1e-8},
                          {function, Map::Role::kOther, 2, 1, x.shape.dim()},
                          {builder.parameter(prefix + "alpha", {x.shape.dim()}, {})});
}

std::vector<LayerType> batch_norm_layers() {
  return {
      {"batch_norm",
       "Standardises each channel over a lane's batch, and then applies `<layer>.weight` and "
       "`<layer>.bias`. Outside training it uses `<layer>.running_mean` and `<layer>.running_var`. "
       "The channels are an image's, a field's values, or those of a flat input.",
       1, 1, make_layer<BatchNorm>}};
}

}  // namespace flotilla::graph
