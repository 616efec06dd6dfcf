#include <fmt/core.h>

#include <algorithm>

#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

// Both ops work on each pixel of an image, and otherwise on the whole of an example.
class ConcatOp final : public Op {
 public:
  explicit ConcatOp(size_t pixels) : pixels_(pixels) {}

  Traits traits() const override {
    return {.kept_inputs = 0, .is_packed = pixels_ > 1, .extends_input = pixels_ == 1};
  }
  Descent descent() const override {
    return pixels_ == 1 ? Descent{Descent::Kind::kJoined} : Descent();
  }

  void forward(const Frame& frame) const override {
    size_t column = 0;
    for (const ConstMatrix& whole : frame.inputs) {
      const ConstMatrix input = fields_of(whole, pixels_);
      const Matrix place = fields_of(frame.output, pixels_).slice(column, input.columns);
      if (place.data != input.data) frame.device.copy(input, place);
      column += input.columns;
    }
  }

  void backward(const Frame& frame) const override {
    size_t column = 0;
    for (size_t i = 0; i < frame.inputs.size(); ++i) {
      const size_t width = frame.inputs[i].columns / pixels_;
      if (Gradient* dx = frame.d_inputs[i]) {
        Gradient{fields_of(dx->matrix, pixels_), dx->adds()}.add(
            frame.device, fields_of(frame.d_output, pixels_).slice(column, width));
      }
      column += width;
    }
  }

  std::string to_onnx(const Translation& t) const override {
    std::vector<Onnx::Name> parts = t.inputs;
    for (size_t i = 0; i < parts.size() && pixels_ > 1; ++i)
      parts[i] = t.onnx.flat(parts[i], t.widths[i] / pixels_);
    return t.onnx.flat(t.onnx.add("Concat", parts, {{"axis", 1}}), t.width);
  }

 private:
  const size_t pixels_;
};

class SliceOp final : public Op {
 public:
  SliceOp(size_t first, size_t pixels) : first_(first), pixels_(pixels) {}

  Traits traits() const override { return {.kept_inputs = 0, .is_packed = pixels_ > 1}; }
  Descent descent() const override {
    return pixels_ == 1 ? Descent{Descent::Kind::kPart, first_} : Descent();
  }

  void forward(const Frame& frame) const override {
    const Matrix output = fields_of(frame.output, pixels_);
    frame.device.copy(fields_of(frame.inputs[0], pixels_).slice(first_, output.columns), output);
  }

  void backward(const Frame& frame) const override {
    const Matrix dy = fields_of(frame.d_output, pixels_);
    frame.device.add(
        dy, fields_of(frame.d_inputs[0]->sum(frame.device), pixels_).slice(first_, dy.columns));
  }

  std::string to_onnx(const Translation& t) const override {
    const auto pixels = t.onnx.flat(t.inputs[0], t.widths[0] / pixels_);
    return t.onnx.flat(t.onnx.slice(pixels, 1, first_, t.width / pixels_), t.width);
  }

 private:
  const size_t first_;
  const size_t pixels_;
};

class Concat final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    return add_concat(builder, builder.inputs);
  }
};

class Slice final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("first", first_, "The first one that is taken, from 0.").range(0, kMaxWidth);
    section.add("count", count_, "How many.").range(1, kMaxWidth);
  }

  Tensor build(const Builder& builder) const override {
    const Shape from = builder.inputs[0].shape;
    const size_t pixels = from.height > 0 ? from.fields : 1;
    const size_t unit = from.fields > pixels ? from.dim() : 1;
    const size_t units = from.width / pixels / unit;
    const auto first = static_cast<size_t>(first_);
    const auto count = static_cast<size_t>(count_);
    if (first + count > units)
      builder.fail(
          fmt::format("it would end at {} of {}; lower `first` or `count`", first + count, units));
    return builder.add("", std::make_shared<SliceOp>(first * unit, pixels), builder.inputs,
                       {count * unit * pixels, from.fields > pixels ? count : pixels,
                        from.rectified, from.height});
  }

 private:
  int64_t first_ = 0;
  int64_t count_ = 1;
};

}  // namespace

Tensor add_concat(const Builder& builder, const std::vector<Tensor>& inputs) {
  const Shape first = inputs[0].shape;
  size_t width = 0;
  bool same_dim = true;
  bool same_image = first.height > 0;
  for (const Tensor& input : inputs) {
    width += input.shape.width;
    same_dim = same_dim && input.shape.dim() == first.dim();
    same_image =
        same_image && input.shape.height == first.height && input.shape.fields == first.fields;
  }
  if (same_image)
    return builder.add("concat", std::make_shared<ConcatOp>(first.fields), inputs,
                       {.width = width, .fields = first.fields, .height = first.height});
  if (std::ranges::all_of(inputs, [](const Tensor& input) { return input.shape.height > 0; }))
    builder.fail("its images differ in size; give them the same strides, or `reshape` them flat");
  return builder.add("concat", std::make_shared<ConcatOp>(1), inputs,
                     {width, same_dim ? width / first.dim() : 1});
}

std::vector<LayerType> concat_layers() {
  return {{"concat",
           "Lays its inputs side by side. Fields of one width stay fields, and images join their "
           "channels.",
           1, kMaxInputs, make_layer<Concat>},
          {"slice", "Some neighbouring fields, channels of an image, or values of a flat input.", 1,
           1, make_layer<Slice>}};
}

}  // namespace flotilla::graph
