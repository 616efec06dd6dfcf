#include <fmt/core.h>

#include "graph/onnx.h"
#include "graph/parts.h"

namespace flotilla::graph {
namespace {

class MatmulOp final : public Op {
 public:
  MatmulOp(Shape a, bool transpose_a, Shape b, bool transpose_b, Shape out)
      : a_(a), b_(b), out_(out), transpose_a_(transpose_a), transpose_b_(transpose_b) {}

  Traits traits() const override { return {.is_packed = true}; }

  void forward(const Frame& frame) const override {
    frame.device.products({first(frame.inputs[0], a_), transpose_a_, first(frame.inputs[1], b_),
                           transpose_b_, first(frame.output, out_)},
                          frame.output.rows);
  }

  void backward(const Frame& frame) const override {
    const ConstMatrix a = first(frame.inputs[0], a_);
    const ConstMatrix b = first(frame.inputs[1], b_);
    const ConstMatrix g = first(frame.d_output, out_);
    const auto write = [&](backend::Product product, Gradient* gradient, Shape shape) {
      if (gradient == nullptr) return;
      product.out = first(gradient->matrix, shape);
      product.accumulate = gradient->adds();
      frame.device.products(product, frame.output.rows);
    };
    using backend::Product;
    write(transpose_a_ ? Product{b, transpose_b_, g, true} : Product{g, false, b, !transpose_b_},
          frame.d_inputs[0], a_);
    write(transpose_b_ ? Product{g, true, a, transpose_a_} : Product{a, !transpose_a_, g, false},
          frame.d_inputs[1], b_);
  }

  std::string to_onnx(const Translation& t) const override {
    const auto side = [&](size_t input, Shape shape, bool is_transposed) {
      const auto x = t.onnx.reshape(t.inputs[input], Onnx::sizes(shape.fields, shape.dim()));
      return is_transposed ? t.onnx.transpose(x, {0, 2, 1}) : x;
    };
    return t.onnx.flat(t.onnx.add("MatMul", {side(0, a_, transpose_a_), side(1, b_, transpose_b_)}),
                       t.width);
  }

 private:
  template <class T>
  static MatrixView<T> first(MatrixView<T> all, Shape shape) {
    return {all.data, shape.fields, shape.dim()};
  }

  const Shape a_;
  const Shape b_;
  const Shape out_;
  const bool transpose_a_;
  const bool transpose_b_;
};

class Matmul final : public Layer {
 public:
  void declare(config::Section& section) override {
    section.add("transpose_a", transpose_a_, "Transpose the first input.");
    section.add("transpose_b", transpose_b_, "Transpose the second.");
  }

  Tensor build(const Builder& builder) const override {
    return add_matmul(builder, builder.inputs[0], transpose_a_, builder.inputs[1], transpose_b_);
  }

 private:
  bool transpose_a_ = false;
  bool transpose_b_ = false;
};

}  // namespace

Tensor add_matmul(const Builder& builder, Tensor a, bool transpose_a, Tensor b, bool transpose_b) {
  const auto sizes = [](Shape shape, bool transposed) {
    return transposed ? std::pair(shape.dim(), shape.fields) : std::pair(shape.fields, shape.dim());
  };
  const auto [rows, inner] = sizes(a.shape, transpose_a);
  const auto [depth, columns] = sizes(b.shape, transpose_b);
  if (inner != depth) {
    builder.fail(fmt::format(
        "{} x {} cannot be multiplied by {} x {}; make the inner sizes equal, or transpose one",
        rows, inner, depth, columns));
  }
  const Shape shape{rows * columns, rows};
  return builder.add("matmul",
                     std::make_shared<MatmulOp>(a.shape, transpose_a, b.shape, transpose_b, shape),
                     {a, b}, shape);
}

std::vector<LayerType> matmul_layers() {
  return {{"matmul",
           "A product of matrices for each example. Its fields are the rows, and a flat input is "
           "one row.",
           2, 2, make_layer<Matmul>}};
}

}  // namespace flotilla::graph
