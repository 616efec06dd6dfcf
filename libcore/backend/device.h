// The kernels that a back end provides. Ops and stores compute through this interface alone.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "backend/queue.h"
#include "backend/window.h"
#include "optim/update.h"
#include "tensor/initializer.h"
#include "tensor/items.h"
#include "tensor/matrix.h"

namespace flotilla::optim {
class Sums;
}  // namespace flotilla::optim

namespace flotilla::backend {

struct Formula;
struct Kernel;
struct Operands;

enum class Activation { kNone, kRelu, kSigmoid, kTanh };
enum class Loss { kBinary, kMulticlass, kRegression, kRetrieval };
// What the factors of a product are rounded to. Their sums are floats.
enum class Precision { kFloat, kBf16, kFp16 };

// out = a * b, or out += a * b, with either side transposed first. A matrix whose stride is
// `Device::padded` of its width must have zeros in that padding.
struct Product {
  ConstMatrix a;
  bool transpose_a = false;
  ConstMatrix b;
  bool transpose_b = false;
  Matrix out;
  bool accumulate = false;
  bool sparse_a = false;  // A hint that half of `a` or more is zeros.
  Precision precision = Precision::kFloat;
};

// One of the three passes of a convolution, whose weights are [filters, height, width, channels of
// a group].
struct Convolution {
  enum class Pass {
    kForward,  // From the images and the weights.
    kImages,   // Their gradient, from the output's and the weights.
    kWeights,  // Their gradient, from the images and the output's.
  };

  size_t image_floats() const { return examples * window.pixels() * window.channels; }
  size_t output_floats() const { return examples * window.positions() * filters; }
  size_t weight_floats() const {
    return filters * window.down.size * window.across.size * window.channels / groups;
  }
  // Of `a`, `b` and `out`.
  std::array<size_t, 3> floats() const {
    if (pass == Pass::kForward) return {image_floats(), weight_floats(), output_floats()};
    if (pass == Pass::kImages) return {output_floats(), weight_floats(), image_floats()};
    return {image_floats(), output_floats(), weight_floats()};
  }
  // Equal for all that one plan of a library serves.
  using Key = std::array<size_t, 14>;
  Key key() const {
    const auto& [down, across, channels] = window;
    return {down.length,
            down.size,
            down.stride,
            down.padding,
            across.length,
            across.size,
            across.stride,
            across.padding,
            channels,
            filters,
            groups,
            examples,
            static_cast<size_t>(pass),
            static_cast<size_t>(precision)};
  }

  Window window;
  size_t filters = 1;
  size_t groups = 1;
  size_t examples = 0;
  Precision precision = Precision::kFloat;
  Pass pass = Pass::kForward;
  const float* a = nullptr;
  const float* b = nullptr;
  float* out = nullptr;
  bool accumulate = false;
};

// One value of a tensor that travels without the rest.
struct Entry {
  uint32_t index = 0;
  float value = 0;
};

// A batch's sparse cells, example after example, and then one for each of its items.
struct Cells {
  static constexpr uint32_t kMissing = UINT32_MAX;

  const uint32_t* places = nullptr;  // Where each cell's row starts, or 0 for the row of zeros.
  // What a GPU needs to add gradients in a fixed order: the cells' numbers by rising place, and for
  // each of those the position of the first with its place, or kMissing.
  uint32_t* order = nullptr;
  uint32_t* starts = nullptr;
  const Item* items = nullptr;
  size_t item_count = 0;
  size_t examples = 0;
  size_t first = 0;  // The example at which a lookup starts.
};

// Which table rows an embedding reads. Example r's field f starts at
// cells.places[r * stride + fields[f].column] + fields[f].offset in the array of rows.
struct Lookup {
  static constexpr uint32_t kNoField = UINT32_MAX;

  struct Field {
    uint32_t column;
    uint32_t offset;
  };
  Cells cells;
  size_t stride = 0;
  std::span<const Field> fields;  // On the host. No two have one column.
  size_t dim = 0;
  bool summed = false;                        // Fields are added up, not laid side by side.
  std::span<const uint32_t> field_of_column;  // On the host, with kNoField for the others.
};

// What one task's outputs are held to.
struct Truth {
  const float* labels = nullptr;  // A row counts for nothing if its own is NaN.
  size_t stride = 1;
  const float* weights = nullptr;  // For each row, if there are any.
  float factor = 1;
  bool adds = false;  // To the sum that is there.
  // These multiply the gradient, and not the loss. The second may be null.
  float gain = 1;
  const float* scale = nullptr;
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

// Weights and their optimizer's state, whose planes lie `stride` apart.
struct Planes {
  FLOTILLA_PORTABLE Planes shifted(size_t count) const {
    return {weights + count, state != nullptr ? state + count : nullptr, stride};
  }

  float* weights = nullptr;
  float* state = nullptr;
  size_t stride = 0;
};

// Dense weights are measured in runs of so many, wherever they live.
inline constexpr size_t kMeasuredFloats = 16384;

struct DenseUpdate {
  const optim::Update* update = nullptr;
  const uint32_t* veto = nullptr;  // Nothing is written if it is there and is not zero.
  const float* gradient = nullptr;
  Planes from;
  Planes to;  // It may be `from`.
  size_t size = 0;
};

// A queue with kernels. Pointers are to the device's memory. The same inputs give the same bits, on
// one kind of processor.
class Device : public WorkQueue {
 public:
  // Another queue on the same processor, for transfers. Its work goes before the first queue's.
  virtual std::unique_ptr<Device> make_queue() const = 0;
  // The stride at which products are quickest.
  virtual size_t padded(size_t width) const = 0;

  virtual void product(const Product& product) const = 0;
  // So many products of floats. Each matrix is followed at once by the next of its kind.
  virtual void products(const Product& first, size_t count) const = 0;
  virtual void convolve(const Convolution& convolution) const = 0;
  virtual void evaluate(const Formula& formula, const Operands& operands) const = 0;
  virtual void run(const Kernel& kernel) const = 0;
  virtual void zero(Matrix out) const = 0;
  virtual void copy(ConstMatrix from, Matrix out) const = 0;
  virtual void add(ConstMatrix from, Matrix out) const = 0;
  // Sets `veto` to 1 if a value is NaN or infinite, and otherwise leaves it.
  virtual void check_finite(std::span<const float> values, uint32_t* veto) const = 0;

  // y = activation(y + bias). The bias may be null.
  virtual void activate(Activation activation, const float* bias, Matrix y) const = 0;
  // Turns the gradient of y into that of the activation's input, and sets `d_bias` unless null.
  // With no activation it does not read y.
  virtual void activate_backward(Activation activation, ConstMatrix y, Matrix dy,
                                 float* d_bias) const = 0;

  // Sets `order` and `starts`, where the device needs them.
  virtual void sort_cells(const Cells& cells, size_t count) const = 0;
  virtual void gather(const Lookup& lookup, const float* rows, Matrix out) const = 0;
  // Adds to `d_rows` in a fixed order. What it leaves in the row of zeros means nothing.
  virtual void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) const = 0;

  // The products of all pairs of an example's fields, summed; each field has `dim` columns. `out`
  // has `dim` columns, or one, which then holds their sum. The backward kernel adds to `dx`.
  virtual void pair_products(ConstMatrix x, size_t dim, Matrix out) const = 0;
  virtual void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out,
                                      Matrix dx) const = 0;

  // Sets the loss summed over the rows, and its gradient.
  virtual void loss(Loss loss, ConstMatrix outputs, const Truth& truth, double* sum,
                    Matrix d_outputs) const = 0;

  // Sets `out` for each run of kMeasuredFloats of `update.from`, and changes nothing else.
  virtual void measure(const DenseUpdate& update, optim::Stage stage,
                       optim::Squares* out) const = 0;
  // All in one call, which on a GPU is one kernel.
  virtual void update(std::span<const DenseUpdate> updates) const = 0;
  // Fills `out` with the values of the largest size, and zeroes their places in both arrays. A tie
  // goes to the first.
  virtual void take_largest(std::span<float> values, float* companions,
                            std::span<Entry> out) const = 0;
};

// The CPU, with the kernels that a store of shards needs too.
class HostDevice : public Device {
 public:
  // Without it, products in bf16 round their factors and gain no speed.
  virtual bool has_bf16() const = 0;
  // Sets the values that `Initializer::value` gives.
  virtual void initialize(const Initializer& initializer, uint64_t seed, uint64_t id,
                          std::span<float> values) const = 0;
  virtual bool all_finite(std::span<const float> values) const = 0;
  virtual void add_rows(std::span<const RowPair> rows, size_t width) const = 0;
  // Adds the squares of each row's mean gradient to a sum.
  virtual void measure_rows(const optim::Update& update, const Segment& segment,
                            std::span<const RowPair> rows, optim::Sums& sums,
                            size_t slot) const = 0;
  // Updates `segment` of each target from the same columns of its source, the gradient.
  virtual void update_rows(const optim::Update& update, const Segment& segment,
                           std::span<const RowPair> rows) const = 0;
};

// oneDNN for products and convolutions, and Highway for the rest, on the calling thread.
const HostDevice& cpu_device();

}  // namespace flotilla::backend
