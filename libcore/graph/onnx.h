// A forward pass in the operators of ONNX, opset 17, as plain data.
#pragma once

#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/op.h"

namespace flotilla::graph {

// Values go by their names, and each step makes one.
class Onnx {
 public:
  using Name = std::string;
  using Sizes = std::vector<int64_t>;
  using Settings = std::map<std::string, std::variant<int64_t, Sizes>>;
  enum class Type { kFloat = 1, kInt8 = 3, kInt64 = 7, kHalf = 10 };  // As ONNX numbers them.

  struct Step {
    std::string type;
    std::vector<Name> inputs;
    Name output;
    Settings settings;
  };
  struct Constant {
    Name name;
    Type type = Type::kFloat;
    Sizes shape;
    std::string bytes;
  };

  template <class... Numbers>
  static Sizes sizes(Numbers... numbers) {
    return {static_cast<int64_t>(numbers)...};
  }

  Name add(std::string type, std::vector<Name> inputs, Settings settings = {});
  Name constant(Type type, Sizes shape, std::span<const std::byte> bytes);
  Name number(float value);
  Name integers(const Sizes& values);

  // With a first axis of whatever size is left.
  Name reshape(const Name& x, Sizes rest);
  Name flat(const Name& x, size_t width) { return reshape(x, sizes(width)); }
  Name transpose(const Name& x, const Sizes& order);
  Name slice(const Name& x, int64_t axis, size_t first, size_t count);
  Name sum(const Name& x, int64_t axis, bool keeps_axis);
  Name activate(backend::Activation activation, const Name& x);
  // Of a formula with one result and no noise. `sources` are in the order of its operands, and the
  // matrices among them have this width.
  Name evaluate(const backend::Formula& formula, const std::vector<Name>& sources, size_t period,
                size_t width);

  // Drops what these do not depend on.
  void keep_only(const std::vector<Name>& outputs);
  bool reads(const Name& name) const;

  std::string scope;  // It starts the names of new values.
  std::vector<Step> steps;
  std::vector<Constant> constants;

 private:
  Name next_name() { return scope + "/" + std::to_string(++count_); }

  size_t count_ = 0;
};

// What an op needs to write itself down. Its inputs and its result are [batch, width], but that a
// lookup's one input is its vectors, as [batch, fields, dim].
struct Translation {
  Onnx& onnx;
  std::vector<Onnx::Name> inputs;
  std::vector<size_t> widths;       // Of those.
  std::vector<Onnx::Name> weights;  // Each in its parameter's shape.
  size_t width = 0;
};

}  // namespace flotilla::graph
