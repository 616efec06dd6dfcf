#include <fmt/ranges.h>

#include "base/error.h"
#include "graph/presets/writer.h"

namespace flotilla::graph {
namespace {

// A convolution and the batch norm after it.
std::string write_normed(PresetWriter& writer, const std::string& name, const std::string& input,
                         const std::string& keys, const char* activation) {
  writer.layer(name + "_conv", "input: {}, {}, bias: false", input, keys);
  return writer.layer(name, "type: batch_norm, activation: {}", activation);
}

// Calls `write(name, input, filters, stride)` for each block. Every stage
// but the first halves the image.
template <class Write>
void write_stages(PresetWriter& writer, const Write& write) {
  const ModelOptions& options = writer.options;
  if (options.image.size() != 3 || options.channels.empty())
    throw InputError(
        "model.image: give the dense input's [height, width, channels], such as [28, 28, 1], and "
        "at least one stage in model.channels");
  const std::vector<int64_t>& sizes = options.image;
  if (const double values =
          static_cast<double>(sizes[0] * sizes[1]) * static_cast<double>(sizes[2]);
      values != static_cast<double>(writer.signature.dense_width))
    throw InputError("model.image: it holds {} values, and data.dense {}; make the two equal",
                     values, writer.signature.dense_width);
  if (sizes[0] <= 3 && sizes[1] == sizes[2] && sizes[2] > 4)
    throw InputError("model.image: the channels come last, in the data too; write [{}, {}, {}]",
                     sizes[1], sizes[2], sizes[0]);
  writer.layer("image", "type: reshape, input: dense_input, shape: [{}]",
               fmt::join(options.image, ", "));
  std::string last = write_normed(
      writer, "stem", "image", fmt::format("type: conv, filters: {}", options.channels[0]), "relu");
  for (size_t stage = 0; stage < options.channels.size(); ++stage) {
    for (int64_t block = 0; block < options.blocks; ++block)
      last = write(fmt::format("block{}_{}", stage + 1, block + 1), last, options.channels[stage],
                   stage > 0 && block == 0 ? 2 : 1);
  }
  writer.output("output", writer.layer("pool", "type: avg_pool"));
}

}  // namespace

void write_resnet(PresetWriter& writer) {
  write_stages(
      writer, [&](const std::string& name, std::string input, int64_t filters, int stride) {
        const std::string keys = fmt::format("type: conv, filters: {}", filters);
        const std::string strided = fmt::format("{}, stride: {}", keys, stride);
        const std::string first = write_normed(writer, name + "a", input, strided, "relu");
        const std::string second = write_normed(writer, name + "b", first, keys, "none");
        if (stride > 1)
          input = write_normed(writer, name + "_skip", input, strided + ", size: 1", "none");
        writer.layer(name + "_sum", "type: add, input: [{}, {}]", second, input);
        return writer.layer(name, "type: relu");
      });
}

void write_mobilenet(PresetWriter& writer) {
  write_stages(writer, [&](const std::string& name, const std::string& input, int64_t filters,
                           int stride) {
    const std::string spread = write_normed(
        writer, name + "a", input, fmt::format("type: depthwise_conv, stride: {}", stride), "relu");
    return write_normed(writer, name, spread,
                        fmt::format("type: conv, filters: {}, size: 1", filters), "relu");
  });
}

}  // namespace flotilla::graph
