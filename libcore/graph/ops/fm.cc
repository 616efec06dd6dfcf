#include "graph/op.h"

namespace flotilla::graph {
namespace {

class FactorizationMachine final : public Op {
 public:
  void declare(config::Section& section) override {
    section.add("per_dimension", per_dimension_,
                "Give a sum for each dimension of the vectors, and not their total.");
  }

  Shape bind(const Binding& binding) override {
    const Shape input = binding.inputs[0];
    if (input.fields < 2) {
      binding.spec.fail(
          "a factorization machine needs an embedding of two or more sparse columns, with "
          "combine: concat");
    }
    dim_ = input.width / input.fields;
    return {per_dimension_ ? dim_ : 1};
  }

  void forward(const Frame& frame) const override {
    frame.device.pair_products(frame.inputs[0], dim_, frame.output);
  }

  void backward(const Frame& frame) const override {
    if (Gradient* dx = frame.d_inputs[0]) {
      frame.device.pair_products_backward(frame.inputs[0], dim_, frame.d_output,
                                          dx->sum(frame.device));
    }
  }

 private:
  bool per_dimension_ = false;
  size_t dim_ = 0;
};

}  // namespace

OpType fm_op() {
  return {"fm", "A factorization machine: the dot products of all pairs of fields, added up.", 1, 1,
          make_op<FactorizationMachine>};
}

}  // namespace flotilla::graph
