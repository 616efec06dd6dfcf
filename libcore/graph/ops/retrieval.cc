#include <fmt/core.h>

#include "backend/kernel.h"
#include "base/text.h"
#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

// Its inputs are the queries, the candidates, and how often each candidate has been seen. A
// frequent one is a negative more often, which the logarithm of its count makes up for.
class RetrievalOp final : public Op {
 public:
  RetrievalOp(double temperature, size_t column, size_t columns)
      : sharpness_(static_cast<float>(1 / temperature)),
        column_(column),
        columns_(columns),
        scoring_(compile({{Expression::matrix(0) * sharpness_}})) {}

  Traits traits() const override { return {.is_packed = true, .mixes_rows = true, .scratch = 1}; }
  size_t notes(size_t examples) const override { return examples * examples; }

  void forward(const Frame& frame) const override {
    static const backend::Formula smoothing = compile({{log(relu(Expression::matrix(0)) + 1)}});
    const backend::Device& device = frame.device;
    const ConstMatrix queries = frame.inputs[0];
    const ConstMatrix candidates = frame.inputs[1];
    const auto& [data, rows, dim, stride] = queries;
    device.copy(queries, frame.output.slice(1, dim));
    device.copy(candidates, frame.output.slice(1 + dim, dim));
    if (!frame.trains) {
      device.products(
          {.a = {data, 1, dim}, .b = {candidates.data, dim, 1}, .out = {frame.scratch, 1, 1}},
          rows);
      return device.evaluate(
          scoring_,
          {rows, 1, 1, {{{frame.scratch, 1}}}, {{{frame.output.data, frame.output.stride}}}});
    }
    const backend::Cells& cells = frame.feed.cells;
    device.evaluate(smoothing, {rows, 1, 1, {{{frame.inputs[2].data, 1}}}, {{{frame.scratch, 1}}}});
    device.product({.a = queries, .b = candidates, .transpose_b = true, .out = square(frame)});
    device.run(
        {backend::Contest{square(frame), sharpness_, frame.scratch,
                          cells.places + cells.first * columns_ + column_, columns_, frame.output},
         rows});
  }

  void backward(const Frame& frame) const override {
    static const backend::Formula once = compile({{-1}});
    static const backend::Formula scaled = compile({{0 - Expression::vector(0)}});
    const size_t rows = frame.output.rows;
    frame.device.run({backend::ScaleRows{square(frame), frame.d_output}, rows, rows});
    for (size_t side = 0; side < 2; ++side) {
      if (Gradient* dx = frame.d_inputs[side])
        frame.device.product(
            {square(frame), side == 1, frame.inputs[1 - side], false, dx->matrix, dx->adds()});
    }
    // The rows' gradients are later divided by the loss's factor.
    Gradient& counts = *frame.d_inputs[2];
    frame.device.evaluate(
        frame.feed.scale != nullptr ? scaled : once,
        {rows, 1, 1, {{{frame.feed.scale}}}, {{{counts.matrix.data, 1, counts.adds()}}}});
  }

  std::string to_onnx(const Translation& t) const override {
    Onnx& o = t.onnx;
    const auto product = o.sum(o.add("Mul", {t.inputs[0], t.inputs[1]}), 1, true);
    return o.add("Concat",
                 {o.add("Mul", {product, o.number(sharpness_)}), t.inputs[0], t.inputs[1]},
                 {{"axis", 1}});
  }

 private:
  static Matrix square(const Frame& frame) {
    return {frame.notes, frame.output.rows, frame.output.rows};
  }

  const float sharpness_;
  const size_t column_;
  const size_t columns_;
  const backend::Formula scoring_;
};

class Retrieval final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add(
        "column", column_,
        "The sparse column whose id tells candidates apart. `<layer>.<table>` counts them.");
    section.add("temperature", temperature_, "It divides the dot products.").range(1e-6, 1e6);
  }

  Tensor build(const Builder& builder) const override {
    const Tensor query = builder.inputs[0];
    const Tensor candidate = builder.inputs[1];
    std::vector<Head>& heads = builder.signature.heads;
    if (query.shape.width != candidate.shape.width)
      builder.fail("the query and the candidate differ in width; give them one");
    if (heads.size() > 1 || heads[0].loss != backend::Loss::kBinary)
      builder.fail(
          "retrieval is a model's only task, and takes the rows whose binary label is 1; give it "
          "one such label");
    if (!column_) builder.fail("name the candidates' ids in `column`");
    const std::vector<size_t> columns = builder.columns_of(*column_, builder.spec["column"]);
    if (columns.size() > 1)
      builder.spec["column"].fail("this is a history; name a column of single ids");
    if (!columns_behind(builder.nodes, candidate.node).contains(columns[0]))
      builder.fail(fmt::format(
          "the candidate does not depend on {}; list the query first, and name the candidates' ids "
          "in `column`",
          quote(*column_)));
    if (columns_behind(builder.nodes, query.node).contains(columns[0]))
      builder.fail(fmt::format(
          "the query depends on {}, which is the answer; leave it out of the query's `columns`",
          quote(*column_)));
    const Tensor counts = add_lookup(builder, columns, 1, false, Statistic{.is_total = true});
    heads[0] = {backend::Loss::kRetrieval, 1 + 2 * query.shape.width, heads[0].factor,
                heads[0].name, columns[0]};
    return builder.add("",
                       std::make_shared<RetrievalOp>(temperature_, columns[0],
                                                     builder.signature.sparse_columns.size()),
                       {query, candidate, counts}, {heads[0].width});
  }

 private:
  std::optional<std::string> column_;
  double temperature_ = 1;
};

}  // namespace

std::vector<LayerType> retrieval_layers() {
  return {{"retrieval",
           "The last layer of a [two-tower model](models.md#retrieval). Its inputs are a query's "
           "vector and a candidate's. In training the other candidates of a lane's batch are the "
           "negatives.",
           2, 2, make_layer<Retrieval>}};
}

}  // namespace flotilla::graph
