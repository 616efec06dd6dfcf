// The presets whose output is a sum of a wide term, pairs, and a deep term.
#include "base/error.h"
#include "base/text.h"
#include "graph/presets/writer.h"

namespace flotilla::graph {
namespace {

using Terms = std::vector<std::string>;

// Every preset has a constant term. `needs_bias` says that no later layer brings one.
void write_wide(PresetWriter& writer, bool needs_bias, Terms& terms) {
  const size_t outputs = writer.signature.outputs();
  if (!writer.signature.sparse_columns.empty())
    terms.push_back(writer.layer("linear", "type: embedding, dim: {}, combine: sum", outputs));
  if (writer.signature.dense_width > 0) {
    terms.push_back(writer.layer("dense_linear",
                                 "type: dense, input: dense_input, units: {}, bias: {}", outputs,
                                 needs_bias));
  } else if (needs_bias) {
    terms.back() = writer.layer("intercept", "type: bias");
  }
}

// One number added to every class would not change a softmax, so classes weigh each dimension.
void write_pairs(PresetWriter& writer, Terms& terms) {
  const size_t outputs = writer.signature.outputs();
  if (writer.widths().empty()) {
    throw InputError(
        "model.preset: fm and deepfm need columns in data.sparse; list some, or choose the preset "
        "lr or dnn");
  }
  for (const auto& [dim, width] : writer.widths()) {
    if (width.fields < 2 && writer.options.preset == ModelOptions::Preset::kFm) {
      throw InputError(
          "model.preset: fm needs two columns in data.sparse to make a pair, and {} is alone in "
          "its "
          "width; list another, give a list `pooling: none`, or choose the preset lr",
          quote(width.columns[0]));
    }
    if (width.fields < 2) continue;
    const std::string& suffix = width.suffix;
    terms.push_back(writer.layer("fm" + suffix, "type: fm, input: embedding{}, per_dimension: {}",
                                 suffix, outputs > 1));
    if (outputs > 1)
      terms.back() =
          writer.layer("fm_classes" + suffix, "type: dense, units: {}, bias: false", outputs);
  }
}

}  // namespace

void write_sum_of_terms(PresetWriter& writer) {
  using enum ModelOptions::Preset;
  const ModelOptions::Preset preset = writer.options.preset;
  const bool is_deep = preset != kLr && preset != kFm;
  const std::vector<std::string> vectors = preset != kLr ? writer.embeddings("embedding") : Terms();
  Terms terms;
  if (preset != kDnn) write_wide(writer, !is_deep, terms);
  if (preset == kFm || preset == kDeepFm) write_pairs(writer, terms);
  if (is_deep)
    terms.push_back(writer.output(
        "deep", writer.stack("hidden", writer.concat("features", vectors), writer.options.hidden)));
  if (terms.size() > 1) writer.layer("output", "type: add, input: [{}]", join(terms));
}

}  // namespace flotilla::graph
