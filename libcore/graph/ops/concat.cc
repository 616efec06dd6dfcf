#include "graph/op.h"

namespace flotilla::graph {
namespace {

class Concat final : public Op {
 public:
  Shape bind(const Binding& binding) override {
    const size_t dim = binding.inputs[0].width / binding.inputs[0].fields;
    size_t width = 0;
    bool same_dim = true;
    for (const Shape& input : binding.inputs) {
      width += input.width;
      same_dim = same_dim && input.width / input.fields == dim;
    }
    return {width, same_dim ? width / dim : 1};
  }

  bool extends_input() const override { return true; }

  void forward(const Frame& frame) const override {
    size_t column = 0;
    for (const ConstMatrix& input : frame.inputs) {
      const Matrix place = frame.output.slice(column, input.columns);
      if (place.data != input.data) frame.device.copy(input, place);
      column += input.columns;
    }
  }

  void backward(const Frame& frame) const override {
    size_t column = 0;
    for (size_t i = 0; i < frame.inputs.size(); ++i) {
      const size_t width = frame.inputs[i].columns;
      if (Gradient* dx = frame.d_inputs[i])
        dx->add(frame.device, frame.d_output.slice(column, width));
      column += width;
    }
  }
};

}  // namespace

OpType concat_op() {
  return {"concat", "Lays its inputs side by side. Fields of one width stay fields.", 1, kMaxInputs,
          make_op<Concat>};
}

}  // namespace flotilla::graph
