// What an op is: a forward pass and its gradient. A layer builds one or several.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backend/device.h"
#include "tensor/layout.h"

namespace flotilla::graph {

// One example's part of a value: `fields` runs of equal length, `width` floats in all. An image's
// fields are its pixels.
struct Shape {
  size_t dim() const { return width / fields; }
  // "[26 x 16]"
  std::string describe() const;

  size_t width = 0;
  size_t fields = 1;
  bool rectified = false;  // It has passed a ReLU, and so is mostly zeros.
  size_t height = 0;       // Not 0 in an image.
};

// The values that a stage of a pipeline takes from the one before and gives to the next, side by
// side for each example, and their gradients.
struct Border {
  const float* in = nullptr;
  float* d_in = nullptr;
  float* out = nullptr;
  const float* d_out = nullptr;
};

// One batch and the parameters that it needs, on the device. Gradients have their weights' layout.
struct Feed {
  size_t examples = 0;
  const float* dense_input = nullptr;
  backend::Cells cells;
  const float* labels = nullptr;  // For each example, one for each task.
  const float* weights = nullptr;
  const float* rows = nullptr;
  float* d_weights = nullptr;
  float* d_rows = nullptr;
  double* loss = nullptr;  // Summed over the examples.
  const float* example_weights = nullptr;
  const uint32_t* keys = nullptr;  // Each example's seed, if an op draws.
  // Unless it is null, the factor of the loss and its inverse. `overflow` is then set to 1 if a
  // gradient is not finite.
  const float* scale = nullptr;
  uint32_t* overflow = nullptr;
  Border border;
};

// The gradient of a value, to which every op that reads the value contributes.
struct Gradient {
  // For adding to. It is zeroed first if nothing has been written.
  Matrix sum(const backend::Device& device) {
    if (!written) device.zero(matrix);
    written = true;
    return matrix;
  }
  void add(const backend::Device& device, ConstMatrix part) {
    if (part.data != matrix.data) written ? device.add(part, matrix) : device.copy(part, matrix);
    written = true;
  }
  // For a kernel that is about to write it: whether that has to add.
  bool adds() { return std::exchange(written, true); }

  Matrix matrix;
  bool written = false;
};

// What an op sees while it runs. In the backward pass, values that it does not ask for are null.
struct Frame {
  const backend::Device& device;
  const Feed& feed;
  bool trains = false;
  backend::Precision precision = backend::Precision::kFloat;
  bool has_stale_weights = false;
  size_t phase = 0;
  std::span<const ConstMatrix> inputs;
  Matrix output;
  std::span<Gradient* const> d_inputs;    // Null for an input that needs no gradient.
  Matrix d_output;                        // The op may overwrite it.
  std::span<const float* const> weights;  // Both for each of its dense parameters.
  std::span<float* const> d_weights;
  float* notes = nullptr;    // They last from its forward pass to the end of its backward one.
  float* scratch = nullptr;  // It lasts for one call.
};

// How the places of an op's output follow those of its inputs, when columns come and go.
struct Descent {
  enum class Kind {
    kOwn,      // With as many fields as its first input, each follows that one's.
    kSame,     // Those of an input as wide.
    kJoined,   // Those of all inputs, side by side.
    kPart,     // Those of the input from `first` on.
    kFields,   // A field for each column that it looks up.
    kPairs,    // One for each pair of the input's fields.
    kProduct,  // Its own. Its first parameter is [its output, its input].
  };

  Kind kind = Kind::kOwn;
  size_t first = 0;
};

// What a schedule has to know of an op.
struct Traits {
  static constexpr uint32_t kAll = UINT32_MAX;

  bool reads_input(size_t number) const { return number >= 32 || (kept_inputs >> number & 1) != 0; }

  bool looks_up() const { return !columns.empty(); }

  // What its backward pass reads: inputs, as bits, and its output.
  uint32_t kept_inputs = kAll;
  bool keeps_output = false;
  bool is_packed = false;      // Its inputs and its output must have no gaps.
  bool extends_input = false;  // Its output starts with its first input, which may lie there.
  bool works_in_place = false;
  std::vector<size_t> columns;  // The sparse ones that it looks up.
  bool mixes_rows = false;      // In training, an example's output depends on the others.
  bool draws = false;
  bool passes_gradient = false;  // To an earlier stage.
  bool multiplies = false;       // It heeds the frame's precision.
  size_t scratch = 0;            // Floats for each example.
  // Each of these ends a phase of a pass, in training. It is a sum over the examples, within the
  // notes, which may be added up over all lanes before the next phase. Only the last forward phase
  // writes the output.
  std::vector<Run> forward_sums;
  std::vector<Run> backward_sums;
};

struct Map;
struct Translation;

// An op is immutable, so threads share it.
class Op {
 public:
  virtual ~Op() = default;
  virtual Traits traits() const = 0;
  virtual size_t notes(size_t /*examples*/) const { return 0; }
  virtual void forward(const Frame& frame) const = 0;
  // Sets the gradients of its dense parameters, in its first phase. In its last it contributes to
  // those of its inputs, and adds to those of its rows.
  virtual void backward(const Frame& frame) const = 0;

  // Writes its forward pass outside training, and returns the result's name. Empty if it cannot.
  virtual std::string to_onnx(const Translation& /*t*/) const { return ""; }
  // Of a lookup: its fields and their width.
  virtual backend::Lookup looked_up() const { return {}; }

  virtual Descent descent() const { return {}; }
  // For fusion. Each is null where it does not apply.
  virtual const Map* map() const { return nullptr; }
  virtual std::shared_ptr<const Op> followed_by(const Map& /*activation*/) const { return nullptr; }
  virtual std::shared_ptr<const Op> after_relu() const { return nullptr; }
};

struct Node {
  std::string name;
  std::shared_ptr<const Op> op;  // Null for node 0, the dense input, and once it has been fused.
  std::vector<size_t> inputs;
  Shape shape;
  std::vector<size_t> parameters;  // The dense ones.
};

// For each node, whether this one depends on it.
std::vector<bool> sources_of(const std::vector<Node>& nodes, size_t node);
// The sparse columns that those look up.
std::set<size_t> columns_behind(const std::vector<Node>& nodes, size_t node);

// The fields of all examples, one a row, of a value with no gaps.
template <class T>
MatrixView<T> fields_of(MatrixView<T> value, size_t fields) {
  return fields == 1 ? value
                     : MatrixView<T>{value.data, value.rows * fields, value.columns / fields};
}

}  // namespace flotilla::graph
