#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

class LookupOp final : public Op {
 public:
  LookupOp(std::vector<backend::Lookup::Field> fields, size_t columns, size_t dim, bool summed)
      : fields_(std::move(fields)),
        field_of_column_(columns, backend::Lookup::kNoField),
        dim_(dim),
        summed_(summed) {
    for (uint32_t field = 0; field < fields_.size(); ++field)
      field_of_column_[fields_[field].column] = field;
  }

  Traits traits() const override {
    Traits own;
    for (const backend::Lookup::Field field : fields_) own.columns.push_back(field.column);
    return own;
  }
  Descent descent() const override { return summed_ ? Descent() : Descent{Descent::Kind::kFields}; }
  backend::Lookup looked_up() const override { return {.fields = fields_, .dim = dim_}; }

  void forward(const Frame& frame) const override {
    frame.device.gather(lookup(frame), frame.feed.rows, frame.output);
  }

  void backward(const Frame& frame) const override {
    frame.device.scatter(lookup(frame), frame.d_output, frame.feed.d_rows);
  }

  std::string to_onnx(const Translation& t) const override {
    return summed_ ? t.onnx.sum(t.inputs[0], 1, false) : t.onnx.flat(t.inputs[0], t.width);
  }

 private:
  backend::Lookup lookup(const Frame& frame) const {
    return {frame.feed.cells, field_of_column_.size(), fields_, dim_, summed_, field_of_column_};
  }

  const std::vector<backend::Lookup::Field> fields_;
  std::vector<uint32_t> field_of_column_;
  const size_t dim_;
  const bool summed_;
};

class Embedding final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("columns", columns_, "The sparse columns to look up. Unset: all of them.");
    section.add("dim", dim_, "The width of each vector.").range(1, 65536);
    section.choice("combine", combine_, {"concat", "sum"},
                   "Whether the vectors are laid side by side, as fields, or added up.");
  }

  Tensor build(const Builder& builder) const override {
    const size_t known = builder.signature.sparse_columns.size();
    if (known == 0) builder.fail("an embedding needs columns; list some in data.sparse");
    std::vector<size_t> columns(columns_.empty() ? known : 0);
    std::iota(columns.begin(), columns.end(), 0);
    for (const std::string& name : columns_) {
      const std::vector<size_t> own = builder.columns_of(name, builder.spec["columns"]);
      if (std::ranges::count(columns, own[0]) > 0)
        builder.spec["columns"].fail(fmt::format("{} is listed twice; keep one", quote(name)));
      columns.insert(columns.end(), own.begin(), own.end());
    }
    return add_lookup(builder, columns, static_cast<size_t>(dim_), combine_ == Combine::kSum);
  }

 private:
  enum class Combine { kConcat, kSum };

  config::Names columns_;
  int64_t dim_ = 16;
  Combine combine_ = Combine::kConcat;
};

}  // namespace

Tensor add_lookup(const Builder& builder, const std::vector<size_t>& columns, size_t dim,
                  bool summed, std::optional<Statistic> statistic) {
  const Initializer initializer =
      statistic ? Initializer() : Initializer{Initializer::Type::kUniform, 0.01};
  std::vector<backend::Lookup::Field> fields;
  fields.reserve(columns.size());
  for (const size_t column : columns)
    fields.push_back(builder.sparse_parameter(column, dim, initializer, statistic));
  const size_t count = summed ? 1 : columns.size();
  return builder.add("lookup",
                     std::make_shared<LookupOp>(
                         std::move(fields), builder.signature.sparse_columns.size(), dim, summed),
                     {}, {dim * count, count});
}

std::vector<LayerType> embedding_layers() {
  return {{"embedding",
           "Looks up a vector for each sparse column. It takes no input. Its parameters, "
           "`<layer>.<table>`, start uniform in ±0.01.",
           0, 0, make_layer<Embedding>}};
}

}  // namespace flotilla::graph
