#pragma once

#include "exports/tables.h"
#include "graph/onnx.h"

namespace flotilla::exports {

// A model from its inputs to its scores.
struct Network {
  static constexpr int64_t kBatch = -1;  // Both are free sizes.
  static constexpr int64_t kListed = -2;

  struct Port {
    std::string name;
    graph::Onnx::Type type = graph::Onnx::Type::kFloat;
    graph::Onnx::Sizes shape;
  };
  // An input that takes vectors, each of some sparse cell in some parameter.
  struct Lookup {
    std::string input;
    size_t dim = 0;
    std::vector<size_t> cells;
    std::vector<size_t> parameters;
  };

  // With tables it takes ids, and otherwise their vectors.
  Network(const serve::Model& model, const Tables* tables);

  // As a file. Throws InputError if that would be too large.
  std::string serialize(const std::string& version) const;

  graph::Onnx onnx;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Lookup> lookups;
};

}  // namespace flotilla::exports
