#pragma once

#include <functional>

#include "graph/expression.h"
#include "graph/op.h"

namespace flotilla::graph {

// A function of inputs of one width, element by element, and of parameters that repeat along them.
struct Map {
  enum class Role { kOther, kAddition, kActivation, kRelu };
  struct Arguments {
    std::span<const Expression> inputs;
    std::span<const Expression> parameters;
    bool trains = true;
  };

  bool is_activation() const { return role >= Role::kActivation; }

  std::function<Expression(const Arguments&)> function;
  Role role = Role::kOther;
  size_t inputs = 1;
  size_t parameters = 0;
  size_t period = 1;  // The size of each parameter.
};

// `second` of the result of `first`, which stands for the inputs that `feeds` marks. Its inputs are
// those of `first` and then the others, and so are its parameters. Unset if their periods differ.
std::optional<Map> compose(const Map& first, const Map& second, const std::vector<bool>& feeds);

// Null if the map is too long for a formula.
std::shared_ptr<const Op> make_map_op(Map map);

}  // namespace flotilla::graph
