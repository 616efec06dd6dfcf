#include "graph/onnx.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace flotilla::graph {
namespace {

// Of the codes that are one operator, with the number of its inputs.
std::pair<const char*, size_t> operator_of(backend::Code code) {
  using enum backend::Code;
  static const std::map<backend::Code, std::pair<const char*, size_t>> operators{
      {kAdd, {"Add", 2}},    {kSubtract, {"Sub", 2}}, {kMultiply, {"Mul", 2}},
      {kDivide, {"Div", 2}}, {kRelu, {"Relu", 1}},    {kSigmoid, {"Sigmoid", 1}},
      {kTanh, {"Tanh", 1}},  {kExp, {"Exp", 1}},      {kLog, {"Log", 1}},
      {kSqrt, {"Sqrt", 1}}};
  invariant(operators.contains(code));
  return operators.at(code);
}

}  // namespace

Onnx::Name Onnx::add(std::string type, std::vector<Name> inputs, Settings settings) {
  return steps
      .emplace_back(Step{std::move(type), std::move(inputs), next_name(), std::move(settings)})
      .output;
}

Onnx::Name Onnx::constant(Type type, Sizes shape, std::span<const std::byte> bytes) {
  std::string copy(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return constants.emplace_back(Constant{next_name(), type, std::move(shape), std::move(copy)})
      .name;
}

Onnx::Name Onnx::number(float value) {
  return constant(Type::kFloat, {}, std::as_bytes(std::span(&value, 1)));
}

Onnx::Name Onnx::integers(const Sizes& values) {
  return constant(Type::kInt64, sizes(values.size()), std::as_bytes(std::span(values)));
}

Onnx::Name Onnx::reshape(const Name& x, Sizes rest) {
  rest.insert(rest.begin(), -1);
  return add("Reshape", {x, integers(rest)});
}

Onnx::Name Onnx::transpose(const Name& x, const Sizes& order) {
  return add("Transpose", {x}, {{"perm", order}});
}

Onnx::Name Onnx::slice(const Name& x, int64_t axis, size_t first, size_t count) {
  return add("Slice",
             {x, integers(sizes(first)), integers(sizes(first + count)), integers({axis})});
}

Onnx::Name Onnx::sum(const Name& x, int64_t axis, bool keeps_axis) {
  return add("ReduceSum", {x, integers({axis})}, {{"keepdims", keeps_axis ? 1 : 0}});
}

Onnx::Name Onnx::activate(backend::Activation activation, const Name& x) {
  using enum backend::Activation;
  if (activation == kNone) return x;
  return add(activation == kRelu ? "Relu" : activation == kSigmoid ? "Sigmoid" : "Tanh", {x});
}

Onnx::Name Onnx::evaluate(const backend::Formula& formula, const std::vector<Name>& sources,
                          size_t period, size_t width) {
  using enum backend::Code;
  const bool folds = period > 1 && period < width;
  std::vector<Name> values;
  for (const backend::Instruction& each : formula.code) {
    if (each.code == kStore) return folds ? flat(values[each.a], width) : values[each.a];
    if (each.code == kConstant) {
      values.push_back(number(each.constant));
    } else if (each.code == kVector || each.code == kMatrix) {
      const Name& source = sources.at(each.operand);
      values.push_back(folds && each.code == kMatrix ? flat(source, period) : source);
    } else if (each.code == kGate) {
      const Name zero = number(0);
      values.push_back(
          add("Where", {add("Greater", {values[each.a], zero}), values[each.b], zero}));
    } else {
      const auto [type, count] = operator_of(each.code);
      std::vector<Name> arguments{values[each.a], values[each.b]};
      arguments.resize(count);
      values.push_back(add(type, std::move(arguments)));
    }
  }
  throw Error("a formula has no result");
}

void Onnx::keep_only(const std::vector<Name>& outputs) {
  std::set<Name> needed(outputs.begin(), outputs.end());
  for (size_t i = steps.size(); i-- > 0;) {
    if (needed.contains(steps[i].output))
      needed.insert(steps[i].inputs.begin(), steps[i].inputs.end());
  }
  std::erase_if(steps, [&](const Step& each) { return !needed.contains(each.output); });
  std::erase_if(constants, [&](const Constant& each) { return !needed.contains(each.name); });
}

bool Onnx::reads(const Name& name) const {
  return std::ranges::any_of(
      steps, [&](const Step& each) { return std::ranges::count(each.inputs, name) > 0; });
}

}  // namespace flotilla::graph
