// Layers that treat each element alone, but for the activations.
#include <fmt/core.h>

#include "base/hash.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

using Arguments = Map::Arguments;

class Add final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    constexpr size_t kMostTerms = 8;
    const auto function = [](const Arguments& x) {
      Expression sum = x.inputs[0];
      for (const Expression& term : x.inputs.subspan(1)) sum = sum + term;
      return sum;
    };
    std::vector<Tensor> terms;
    for (const Tensor& input : builder.inputs) {
      terms.push_back(input);
      if (terms.size() == kMostTerms || &input == &builder.inputs.back())
        terms = {add_map(builder, "sum", {function, Map::Role::kAddition, terms.size()}, terms)};
    }
    return terms[0];
  }
};

class Binary final : public Layer {
 public:
  explicit Binary(backend::Code code) : code_(code) {}

  Tensor build(const Builder& builder) const override {
    const auto function = [code = code_](const Arguments& x) {
      return Expression::apply(code, x.inputs[0], x.inputs[1]);
    };
    const auto role = code_ == backend::Code::kSubtract ? Map::Role::kAddition : Map::Role::kOther;
    return add_map(builder, "", {function, role, 2}, builder.inputs);
  }

 private:
  backend::Code code_;
};

class Bias final : public Layer {
 public:
  Tensor build(const Builder& builder) const override {
    const size_t width = builder.inputs[0].shape.width;
    const auto function = [](const Arguments& x) { return x.inputs[0] + x.parameters[0]; };
    return add_map(builder, "", {function, Map::Role::kAddition, 1, 1, width}, builder.inputs,
                   {builder.parameter("bias", {width}, {})});
  }
};

class Scale final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("factor", factor_, "It multiplies every value.").range(-1e30, 1e30);
    section.add("shift", shift_, "It is added afterwards.").range(-1e30, 1e30);
  }

  Tensor build(const Builder& builder) const override {
    const auto function = [factor = factor_, shift = shift_](const Arguments& x) {
      return x.inputs[0] * static_cast<float>(factor) + static_cast<float>(shift);
    };
    return add_map(builder, "", {function, Map::Role::kActivation}, builder.inputs);
  }

 private:
  double factor_ = 1;
  double shift_ = 0;
};

class Dropout final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("rate", rate_, "The share of the values that become 0.").range(0, 0.999);
  }

  Tensor build(const Builder& builder) const override {
    const auto salt = static_cast<uint32_t>(hash_text(builder.layer));
    const auto function = [salt, kept = static_cast<float>(1 - rate_)](const Arguments& x) {
      return x.trains ? x.inputs[0] * gate(kept - Expression::noise(salt), 1 / kept) : x.inputs[0];
    };
    const Tensor& input = builder.inputs[0];
    return builder.add("", make_map_op({function}), {input}, input.shape);
  }

 private:
  double rate_ = 0.1;
};

class Reshape final : public Layer {
 public:
  void declare(config::Section& section) override {
    section
        .add(
            "shape", sizes_,
            "`[width]`, `[fields, dim]`, or for an image `[height, width, channels]`. Unset: flat.")
        .range(1, kMaxWidth);
  }

  Tensor build(const Builder& builder) const override {
    const Shape from = builder.inputs[0].shape;
    double width = sizes_.empty() ? static_cast<double>(from.width) : 1;
    for (const int64_t size : sizes_) width *= static_cast<double>(size);
    if (sizes_.size() > 3) builder.fail("give `shape` one, two or three sizes");
    if (width != static_cast<double>(from.width))
      builder.fail(fmt::format("its shape holds {} values, and its input {}; make the two equal",
                               width, from.width));
    const Shape shape{from.width,
                      sizes_.empty() ? 1 : from.width / static_cast<size_t>(sizes_.back()),
                      from.rectified, sizes_.size() == 3 ? static_cast<size_t>(sizes_[0]) : 0};
    return builder.add("", make_map_op({[](const Arguments& x) { return x.inputs[0]; }}),
                       builder.inputs, shape);
  }

 private:
  std::vector<int64_t> sizes_;
};

}  // namespace

Tensor add_map(const Builder& builder, const std::string& part, const Map& map,
               const std::vector<Tensor>& inputs, std::vector<size_t> parameters) {
  Shape shape = inputs[0].shape;
  for (const Tensor& input : inputs) {
    if (input.shape.width != shape.width)
      builder.fail(fmt::format("its inputs are {} and {} wide; give them one width", shape.width,
                               input.shape.width));
    if (shape.height > 0 && input.shape.height > 0 &&
        (input.shape.height != shape.height || input.shape.fields != shape.fields))
      builder.fail("its images differ in shape; give them the same strides and filters");
  }
  shape.rectified = map.role == Map::Role::kRelu;
  std::shared_ptr<const Op> op = make_map_op(map);
  if (!op) builder.fail("its formula is too large for one op; split it");
  return builder.add(part, std::move(op), inputs, shape, std::move(parameters));
}

std::vector<LayerType> elementwise_layers() {
  return {
      {"add", "The sum of inputs of one width.", 1, kMaxInputs, make_layer<Add>},
      {"subtract", "The first input less the second.", 2, 2,
       [] { return std::make_unique<Binary>(backend::Code::kSubtract); }},
      {"multiply", "The product of two inputs of one width, element by element.", 2, 2,
       [] { return std::make_unique<Binary>(backend::Code::kMultiply); }},
      {"bias", "Adds the parameter `<layer>.bias`, which starts at zero.", 1, 1, make_layer<Bias>},
      {"scale", "Multiplies by a number, and adds another.", 1, 1, make_layer<Scale>},
      {"dropout",
       "In training, zeroes values and scales the rest up. Which ones follows from the seed, the "
       "step, the row and the layer's name.",
       1, 1, make_layer<Dropout>},
      {"reshape", "The same values in another shape.", 1, 1, make_layer<Reshape>}};
}

}  // namespace flotilla::graph
