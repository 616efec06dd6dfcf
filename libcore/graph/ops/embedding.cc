#include <fmt/core.h>

#include "base/text.h"
#include "graph/op.h"

namespace flotilla::graph {
namespace {

class Embedding final : public Op {
 public:
  void declare(config::Section& section) override {
    section.add("columns", columns_, "The sparse columns to look up. Unset: all of them.");
    section.add("dim", dim_, "The width of each vector.").range(1, 65536);
    section.choice("combine", combine_, {"concat", "sum"},
                   "Whether the vectors are laid side by side, as fields, or added up.");
  }

  Shape bind(const Binding& binding) override {
    const std::vector<std::string>& known = binding.signature.sparse_columns;
    const auto dim = static_cast<size_t>(dim_);
    if (known.empty()) binding.spec.fail("an embedding needs columns; list some in data.sparse");
    field_of_column_.assign(known.size(), backend::Lookup::kNoField);
    const auto add = [&](size_t column) {
      field_of_column_[column] = static_cast<uint32_t>(fields_.size());
      fields_.push_back(binding.sparse_parameter(column, dim, {Initializer::Type::kUniform, 0.01}));
    };
    for (size_t column = 0; columns_.empty() && column < known.size(); ++column) add(column);
    for (const std::string& name : columns_) {
      const size_t before = fields_.size();
      for (size_t column = 0; column < known.size(); ++column) {
        if (!equal_ignoring_case(name, known[column])) continue;
        if (field_of_column_[column] != backend::Lookup::kNoField)
          binding.spec["columns"].fail(fmt::format("{} is listed twice; keep one", quote(name)));
        add(column);
      }
      if (fields_.size() == before)
        binding.spec["columns"].fail(
            fmt::format("{} is not in data.sparse{}", quote(name), suggest(name, known)));
    }
    if (combine_ == Combine::kSum) return {dim};
    return {dim * fields_.size(), fields_.size()};
  }

  void forward(const Frame& frame) const override {
    frame.device.gather(lookup(frame), frame.feed.rows, frame.output);
  }

  void backward(const Frame& frame) const override {
    frame.device.scatter(lookup(frame), frame.d_output, frame.feed.d_rows);
  }

 private:
  enum class Combine { kConcat, kSum };

  backend::Lookup lookup(const Frame& frame) const {
    return {frame.feed.cells,          field_of_column_.size(),   fields_,
            static_cast<size_t>(dim_), combine_ == Combine::kSum, field_of_column_};
  }

  config::Names columns_;
  int64_t dim_ = 16;
  Combine combine_ = Combine::kConcat;
  std::vector<backend::Lookup::Field> fields_;
  std::vector<uint32_t> field_of_column_;
};

}  // namespace

OpType embedding_op() {
  return {"embedding",
          "Looks up a vector for each sparse column. It takes no input. Its parameters, "
          "`<layer>.<table>`, start uniform in ±0.01.",
          0, 0, make_op<Embedding>};
}

}  // namespace flotilla::graph
