#include <algorithm>

#include "graph/parts.h"

namespace flotilla::graph {
namespace {

struct Curve {
  const char* name;
  const char* help;
  Expression (*function)(const Expression& x) = nullptr;
};

Expression leaky(const Expression& x, const Expression& slope) {
  return relu(x) + slope * (x - relu(x));
}

const std::array<Curve, 12> kCurves{{
    {"none", ""},
    {"relu", "max(x, 0).", relu},
    {"sigmoid", "1 / (1 + exp(−x)).", sigmoid},
    {"tanh", "The hyperbolic tangent.", tanh},
    {"relu6", "min(max(x, 0), 6).", [](const Expression& x) { return 6 - relu(6 - relu(x)); }},
    {"leaky_relu", "x above 0, and otherwise 0.01 x.",
     [](const Expression& x) { return leaky(x, 0.01F); }},
    {"elu", "x above 0, and otherwise exp(x) − 1.",
     [](const Expression& x) { return relu(x) + (exp(x - relu(x)) - 1); }},
    {"gelu", "GELU, in the form with tanh.",
     [](const Expression& x) { return x * sigmoid(x * (1.5957691F + 0.071354816F * x * x)); }},
    {"silu", "x · sigmoid(x).", [](const Expression& x) { return x * sigmoid(x); }},
    {"softplus", "log(1 + exp(x)).",
     [](const Expression& x) { return relu(x) + log(1 + exp(x - 2 * relu(x))); }},
    {"prelu",
     "x above 0, and otherwise `<layer>.alpha` times x. Each channel has its own, which starts at "
     "0.25."},
    {"dice",
     "x · (p + (1 − p) · `<layer>.alpha`), where p is the sigmoid of x as `batch_norm` would "
     "standardise it. `alpha` starts at 0."},
}};

class Activation final : public Layer {
 public:
  explicit Activation(const std::string& name) : choice_(name) {}

  Tensor build(const Builder& builder) const override {
    return choice_.add(builder, "", builder.inputs[0]);
  }

 private:
  ActivationChoice choice_;
};

}  // namespace

ActivationChoice::ActivationChoice(const std::string& name)
    : number_(
          static_cast<size_t>(std::ranges::find(kCurves, name, &Curve::name) - kCurves.begin())) {}

config::Option& ActivationChoice::declare(config::Section& section, const std::string& help) {
  std::vector<std::string> names(kCurves.size());
  std::ranges::transform(kCurves, names.begin(), &Curve::name);
  return section.choice("activation", number_, names, help);
}

backend::Activation ActivationChoice::built_in() const {
  const auto own = static_cast<backend::Activation>(number_);
  return own <= backend::Activation::kTanh ? own : backend::Activation::kNone;
}

Tensor ActivationChoice::add(const Builder& builder, const std::string& prefix, Tensor x) const {
  const Curve& curve = kCurves.at(number_);
  const std::string name = curve.name;
  if (name == "none") return x;
  if (name == "dice") return add_dice(builder, prefix, x);
  if (name == "prelu") {
    const auto function = [](const Map::Arguments& a) {
      return leaky(a.inputs[0], a.parameters[0]);
    };
    return add_map(builder, prefix + name, {function, Map::Role::kActivation, 1, 1, x.shape.dim()},
                   {x}, {builder.parameter(prefix + "alpha", {x.shape.dim()}, {.scale = 0.25})});
  }
  const auto function = [&curve](const Map::Arguments& a) { return curve.function(a.inputs[0]); };
  return add_map(builder, prefix + name,
                 {function, name == "relu" ? Map::Role::kRelu : Map::Role::kActivation}, {x});
}

Tensor ActivationChoice::add_rest(const Builder& builder, const std::string& prefix,
                                  Tensor x) const {
  return built_in() == backend::Activation::kNone ? add(builder, prefix, x) : x;
}

std::vector<LayerType> activation_layers() {
  std::vector<LayerType> types;
  for (const Curve& curve : std::span(kCurves).subspan(1))
    types.push_back({curve.name, curve.help, 1, 1,
                     [&curve] { return std::make_unique<Activation>(curve.name); }});
  return types;
}

}  // namespace flotilla::graph
