// Layers that slide a window over an image.
#include <fmt/core.h>

#include "backend/kernel.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

using backend::Convolution;

// ONNX has an image's channels before its pixels.
Onnx::Name slide(const Translation& t, const char* type, const backend::Window& window,
                 std::vector<Onnx::Name> weights, Onnx::Settings settings) {
  const auto& [down, across, channels] = window;
  const auto images =
      t.onnx.reshape(t.inputs[0], Onnx::sizes(down.length, across.length, channels));
  weights.insert(weights.begin(), t.onnx.transpose(images, {0, 3, 1, 2}));
  settings["kernel_shape"] = Onnx::sizes(down.size, across.size);
  settings["strides"] = Onnx::sizes(down.stride, across.stride);
  settings["pads"] = Onnx::sizes(down.padding, across.padding, down.padding, across.padding);
  const auto slid = t.onnx.add(type, std::move(weights), std::move(settings));
  return t.onnx.flat(t.onnx.transpose(slid, {0, 2, 3, 1}), t.width);
}

class ConvolutionOp final : public Op {
 public:
  ConvolutionOp(Convolution shape, backend::Activation activation, bool rectifies_input = false)
      : shape_(shape), activation_(activation), rectifies_input_(rectifies_input) {}

  Traits traits() const override {
    return {.keeps_output = activation_ != backend::Activation::kNone,
            .is_packed = true,
            .multiplies = true,
            .scratch = rectifies_input_ ? shape_.window.pixels() * shape_.window.channels : 0};
  }

  void forward(const Frame& frame) const override {
    run(frame, Convolution::Pass::kForward, input(frame), frame.weights[0], frame.output.data);
    frame.device.activate(activation_, frame.weights.size() > 1 ? frame.weights[1] : nullptr,
                          pixels(frame.output));
  }

  void backward(const Frame& frame) const override {
    const float* dy = frame.d_output.data;
    frame.device.activate_backward(activation_, pixels(frame.output), pixels(frame.d_output),
                                   frame.weights.size() > 1 ? frame.d_weights[1] : nullptr);
    run(frame, Convolution::Pass::kWeights, input(frame), dy, frame.d_weights[0]);
    Gradient* dx = frame.d_inputs[0];
    if (dx == nullptr) return;
    if (!rectifies_input_)
      return run(frame, Convolution::Pass::kImages, dy, frame.weights[0], dx->matrix.data,
                 dx->adds());
    static const backend::Formula gating =
        compile({{gate(Expression::matrix(0), Expression::matrix(1))}});
    run(frame, Convolution::Pass::kImages, dy, frame.weights[0], frame.scratch);
    apply(frame, gating, {dx->matrix.data, dx->matrix.stride, dx->adds()});
  }

  std::string to_onnx(const Translation& t) const override {
    std::vector<Onnx::Name> weights = t.weights;
    weights[0] = t.onnx.transpose(weights[0], {0, 3, 1, 2});
    return t.onnx.activate(activation_, slide(t, "Conv", shape_.window, weights,
                                              {{"group", static_cast<int64_t>(shape_.groups)}}));
  }

  std::shared_ptr<const Op> after_relu() const override {
    if (shape_.groups != shape_.window.channels || rectifies_input_) return nullptr;
    return std::make_shared<ConvolutionOp>(shape_, activation_, true);
  }

 private:
  Matrix pixels(Matrix images) const { return fields_of(images, shape_.window.positions()); }

  // To the input and the scratch.
  static void apply(const Frame& frame, const backend::Formula& formula,
                    backend::Operands::Target target) {
    const ConstMatrix x = frame.inputs[0];
    frame.device.evaluate(
        formula,
        {x.rows, x.columns, 1, {{{x.data, x.columns}, {frame.scratch, x.columns}}}, {target}});
  }

  const float* input(const Frame& frame) const {
    if (!rectifies_input_) return frame.inputs[0].data;
    static const backend::Formula rectifying = compile({{relu(Expression::matrix(0))}});
    apply(frame, rectifying, {frame.scratch, frame.inputs[0].columns});
    return frame.scratch;
  }

  void run(const Frame& frame, Convolution::Pass pass, const float* a, const float* b, float* out,
           bool adds = false) const {
    frame.device.convolve({shape_.window, shape_.filters, shape_.groups, frame.output.rows,
                           frame.precision, pass, a, b, out, adds});
  }

  const Convolution shape_;
  const backend::Activation activation_;
  const bool rectifies_input_;
};

// Its backward pass finds the largest values again, so that their places need not be kept.
class PoolOp final : public Op {
 public:
  PoolOp(backend::Window window, bool takes_largest)
      : window_(window), takes_largest_(takes_largest) {}

  Traits traits() const override {
    return {.kept_inputs = takes_largest_ ? Traits::kAll : 0,
            .is_packed = true,
            .scratch = takes_largest_ ? 2 * window_.positions() * window_.channels : 0};
  }

  void forward(const Frame& frame) const override { pool(frame, frame.output.data, nullptr); }

  void backward(const Frame& frame) const override {
    float* chosen =
        takes_largest_ ? frame.scratch + frame.output.rows * frame.output.columns : nullptr;
    if (takes_largest_) pool(frame, frame.scratch, chosen);
    frame.device.run({backend::PoolBackward{window_, chosen, frame.d_output.data,
                                            frame.d_inputs[0]->sum(frame.device).data},
                      frame.output.rows * window_.pixels(), window_.channels});
  }

  std::string to_onnx(const Translation& t) const override {
    return slide(t, takes_largest_ ? "MaxPool" : "AveragePool", window_, {}, {});
  }

 private:
  void pool(const Frame& frame, float* y, float* chosen) const {
    frame.device.run({backend::Pool{window_, takes_largest_, frame.inputs[0].data, y, chosen},
                      frame.output.rows * window_.positions(), window_.channels});
  }

  const backend::Window window_;
  const bool takes_largest_;
};

constexpr double kMaxWindow = 4096;

backend::Window window_over(const Builder& builder, int64_t size, int64_t stride, int64_t padding) {
  const Shape image = builder.inputs[0].shape;
  if (image.height == 0)
    builder.fail(
        "it needs an image; put a layer such as {type: reshape, shape: [28, 28, 1]} before it");
  if (padding >= size) builder.fail("its padding must be less than its size");
  const auto axis = [&](size_t length) {
    const backend::Window::Axis own{length, static_cast<size_t>(size), static_cast<size_t>(stride),
                                    static_cast<size_t>(padding)};
    if (own.size > length + 2 * own.padding)
      builder.fail(
          fmt::format("a window of {} is larger than the image; lower `size`, or pad it", size));
    return own;
  };
  return {axis(image.height), axis(image.fields / image.height), image.dim()};
}

class Conv final : public Layer {
 public:
  explicit Conv(bool is_depthwise) : is_depthwise_(is_depthwise) {}

  void declare(config::Section& section) override {
    section.add("filters", filters_, "The channels of the output. Unset: those of the input.")
        .range(1, kMaxWidth);
    section.add("size", size_, "The side of the window.").range(1, kMaxWindow);
    section.add("stride", stride_, "From one position to the next.").range(1, kMaxWindow);
    section.add("padding", padding_, "Zeros around the image. Unset: (size − 1) / 2.")
        .range(0, kMaxWindow);
    if (!is_depthwise_)
      section
          .add("groups", groups_,
               "The channels fall into so many groups, each with its own filters.")
          .range(1, kMaxWidth);
    activation_.declare(section);
    section.add("bias", has_bias_, "Whether to add a bias.");
  }

  Tensor build(const Builder& builder) const override {
    const backend::Window window =
        window_over(builder, size_, stride_, padding_.value_or((size_ - 1) / 2));
    const size_t filters = filters_ ? static_cast<size_t>(*filters_) : window.channels;
    const size_t groups = is_depthwise_ ? window.channels : static_cast<size_t>(groups_);
    if (window.channels % groups != 0 || filters % groups != 0)
      builder.fail(fmt::format("its {} channels and {} filters do not both divide into {} groups",
                               window.channels, filters, groups));
    const size_t side = window.down.size;
    const size_t depth = window.channels / groups;
    const Initializer initializer = initializer_for(side * side * depth);
    std::vector parameters{builder.parameter("weight", {filters, side, side, depth}, initializer)};
    if (has_bias_) parameters.push_back(builder.parameter("bias", {filters}, initializer));
    const backend::Activation built_in = activation_.built_in();
    const Shape shape{window.positions() * filters, window.positions(),
                      built_in == backend::Activation::kRelu, window.down.outputs()};
    return activation_.add_rest(
        builder, "",
        builder.add("convolution",
                    std::make_shared<ConvolutionOp>(Convolution{window, filters, groups}, built_in),
                    builder.inputs, shape, parameters));
  }

 private:
  const bool is_depthwise_;
  std::optional<int64_t> filters_;
  int64_t size_ = 3;
  int64_t stride_ = 1;
  std::optional<int64_t> padding_;
  int64_t groups_ = 1;
  ActivationChoice activation_;
  bool has_bias_ = true;
};

class Pooling final : public Layer {
 public:
  explicit Pooling(bool takes_largest) : takes_largest_(takes_largest) {}

  void declare(config::Section& section) override {
    const auto slides = [this] { return size_.has_value(); };
    section
        .add("size", size_,
             "The side of the window. Unset: all pixels or fields, which leaves one.")
        .range(1, kMaxWindow);
    section.add("stride", stride_, "From one position to the next. Unset: `size`.")
        .range(1, kMaxWindow)
        .only_with("`size`", slides);
    section.add("padding", padding_, "A border that counts for nothing.")
        .range(0, kMaxWindow)
        .only_with("`size`", slides);
  }

  Tensor build(const Builder& builder) const override {
    const Shape from = builder.inputs[0].shape;
    if (!size_ && from.fields == 1 && from.height == 0)
      builder.fail("it has one field, and so nothing to pool; remove it");
    const backend::Window window =
        size_ ? window_over(builder, *size_, stride_.value_or(*size_), padding_)
              : backend::Window{{}, {from.fields, from.fields}, from.dim()};
    return builder.add("", std::make_shared<PoolOp>(window, takes_largest_), builder.inputs,
                       {window.positions() * from.dim(), window.positions(),
                        from.rectified && takes_largest_, size_ ? window.down.outputs() : 0});
  }

 private:
  const bool takes_largest_;
  std::optional<int64_t> size_;
  std::optional<int64_t> stride_;
  int64_t padding_ = 0;
};

}  // namespace

std::vector<LayerType> image_layers() {
  return {{"conv",
           "A convolution of an image. `<layer>.weight` is [filters, size, size, channels / "
           "groups], and starts as a dense layer's does.",
           1, 1, [] { return std::make_unique<Conv>(false); }},
          {"depthwise_conv", "The same with a group for each channel.", 1, 1,
           [] { return std::make_unique<Conv>(true); }},
          {"max_pool", "The largest value of each channel, in each window.", 1, 1,
           [] { return std::make_unique<Pooling>(true); }},
          {"avg_pool", "The same with their mean.", 1, 1,
           [] { return std::make_unique<Pooling>(false); }}};
}

}  // namespace flotilla::graph
