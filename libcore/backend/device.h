// The kernels that a back end provides. Ops and stores compute through this interface alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "optim/optimizer.h"
#include "tensor/matrix.h"

namespace flotilla::backend {

enum class Activation { kNone, kRelu, kSigmoid, kTanh };
enum class Loss { kBinary, kMulticlass, kRegression };

// out = a * b, or out += a * b, with either side transposed first.
struct Product {
  ConstMatrix a;
  bool transpose_a = false;
  ConstMatrix b;
  bool transpose_b = false;
  Matrix out;
  bool accumulate = false;
};

// Which table rows an embedding reads. Example r's field f starts at
// places[r * stride + fields[f].column] + fields[f].offset in the array of rows.
struct Lookup {
  struct Field {
    uint32_t column;
    uint32_t offset;
  };
  const uint32_t* places = nullptr;
  size_t stride = 0;
  std::span<const Field> fields;
  size_t dim = 0;
  bool summed = false;  // Fields are added up, not laid side by side.
};

// Two runs of floats that a kernel takes together.
struct RowPair {
  float* target;
  const float* source;
};

// A run of weights within a row, and where in that row its optimizer's state starts. The state is
// one array of `width` floats after another.
struct Segment {
  size_t offset = 0;
  size_t width = 0;
  size_t state_offset = 0;
};

// Any thread may call any kernel. The same inputs give the same bits, on one kind of processor.
class Device {
 public:
  virtual ~Device() = default;

  virtual void product(const Product& product) const = 0;
  virtual void zero(Matrix out) const = 0;
  virtual void copy(ConstMatrix from, Matrix out) const = 0;
  virtual void add(ConstMatrix from, Matrix out) const = 0;
  virtual void add_rows(std::span<const RowPair> rows, size_t width) const = 0;
  // out += a * b, element by element.
  virtual void multiply_add(ConstMatrix a, ConstMatrix b, Matrix out) const = 0;
  virtual bool all_finite(std::span<const float> values) const = 0;

  // y = activation(y + bias). The bias may be null.
  virtual void activate(Activation activation, const float* bias, Matrix y) const = 0;
  // Turns the gradient of y into that of the activation's input, and sets `d_bias` unless null.
  virtual void activate_backward(Activation activation, ConstMatrix y, Matrix dy,
                                 float* d_bias) const = 0;

  virtual void gather(const Lookup& lookup, const float* rows, Matrix out) const = 0;
  // Adds to `d_rows`, example by example.
  virtual void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) const = 0;

  // The products of all pairs of an example's fields, summed; each field has `dim` columns. `out`
  // has `dim` columns, or one, which then holds their sum. The backward kernel adds to `dx`.
  virtual void pair_products(ConstMatrix x, size_t dim, Matrix out) const = 0;
  virtual void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out,
                                      Matrix dx) const = 0;

  // The loss summed over the rows. Sets its gradient.
  virtual double loss(Loss loss, ConstMatrix outputs, const float* labels,
                      Matrix d_outputs) const = 0;
  // Outputs as probabilities, or unchanged for regression.
  virtual void scores(Loss loss, ConstMatrix outputs, Matrix scores) const = 0;

  // Updates `segment` of each target from the same columns of its source, the gradient.
  virtual void update(const optim::Update& update, const Segment& segment,
                      std::span<const RowPair> rows) const = 0;
};

// oneDNN for products and Highway for the rest, on the calling thread.
const Device& cpu_device();

}  // namespace flotilla::backend
