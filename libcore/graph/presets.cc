#include "graph/presets.h"

#include <fmt/core.h>

#include <string>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::graph {
namespace {

// Writes a preset's layers as a user would. Its output is the sum of its terms.
class PresetWriter {
 public:
  PresetWriter(const ModelOptions& options, const Signature& signature)
      : options_(options),
        outputs_(signature.outputs),
        has_dense_(signature.dense_width > 0),
        has_sparse_(!signature.sparse_columns.empty()) {}

  void embedding() {
    if (has_sparse_) layer("embedding", "type: embedding, dim: {}", options_.embedding_dim);
  }

  // Every preset has a constant term. `needs_bias` says that no later layer brings one.
  void wide(bool needs_bias) {
    if (has_sparse_) {
      terms_.push_back(layer("linear", "type: embedding, dim: {}, combine: sum", outputs_));
    }
    if (has_dense_) {
      terms_.push_back(layer("dense_linear", "type: dense, input: dense_input, units: {}, bias: {}",
                             outputs_, needs_bias));
    } else if (needs_bias) {
      terms_.back() = layer("intercept", "type: bias");
    }
  }

  // One number added to every class would not change a softmax, so classes weigh each dimension.
  void pairs() {
    std::string term = layer("fm", "type: fm, input: embedding, per_dimension: {}", outputs_ > 1);
    if (outputs_ > 1) term = layer("fm_classes", "type: dense, units: {}, bias: false", outputs_);
    terms_.push_back(term);
  }

  void deep() {
    std::string input = has_sparse_ ? "embedding" : "dense_input";
    if (has_sparse_ && has_dense_) {
      input = layer("features", "type: concat, input: [embedding, dense_input]");
    }
    for (size_t i = 0; i < options_.hidden.size(); ++i) {
      input =
          layer(fmt::format("hidden{}", i + 1),
                "type: dense, input: {}, units: {}, activation: relu", input, options_.hidden[i]);
    }
    terms_.push_back(layer("deep", "type: dense, input: {}, units: {}", input, outputs_));
  }

  config::Value finish() {
    if (terms_.size() > 1) layer("output", "type: add, input: [{}]", join(terms_));
    return config::parse_yaml(text_, "the layers of model.preset");
  }

 private:
  template <class... Args>
  std::string layer(const std::string& name, fmt::format_string<Args...> keys, Args&&... args) {
    text_ +=
        fmt::format("- {{name: {}, {}}}\n", name, fmt::format(keys, std::forward<Args>(args)...));
    return name;
  }

  const ModelOptions& options_;
  size_t outputs_;
  bool has_dense_;
  bool has_sparse_;
  std::vector<std::string> terms_;
  std::string text_;
};

bool is_deep(ModelOptions::Preset preset) {
  return preset != ModelOptions::Preset::kLr && preset != ModelOptions::Preset::kFm;
}

}  // namespace

void ModelOptions::declare(config::Section& section) {
  section
      .choice("preset", preset, {"lr", "fm", "dnn", "wide_deep", "deepfm"},
              "A ready-made list of layers, which `ms-sched check` prints.")
      .only_with("no `layers`", [this] { return layers.is_null(); });
  section.add("embedding_dim", embedding_dim, "The width of each id's vector.")
      .range(1, 65536)
      .only_with("a preset other than lr",
                 [this] { return layers.is_null() && preset != Preset::kLr; });
  section.add("hidden", hidden, "The widths of the hidden layers.")
      .range(1, kMaxWidth)
      .only_with("the presets dnn, wide_deep and deepfm",
                 [this] { return layers.is_null() && is_deep(preset); });
  section.add("layers", layers, "Your own list of [layers](#layers), in place of a preset.");
  section.choice("loss", loss, {"auto", "binary", "multiclass", "regression"},
                 "Log loss on a sigmoid, log loss on a softmax, or squared error. `auto` is "
                 "`multiclass` if the label has `classes`, and otherwise `binary`.");
  section.add("tables", tables,
              "Sparse columns that share a table, as in `{items: [item, last_item]}`. Any other "
              "column has a table of its own.");
}

config::Value ModelOptions::layer_list(const Signature& signature) const {
  if (!layers.is_null()) return layers;
  const bool has_pairs = preset == Preset::kFm || preset == Preset::kDeepFm;
  if (has_pairs && signature.sparse_columns.empty()) {
    throw InputError(
        "model.preset: fm and deepfm need columns in data.sparse; list some, or choose the preset "
        "lr or dnn");
  }
  if (preset == Preset::kFm && signature.sparse_columns.size() == 1) {
    throw InputError(
        "model.preset: fm needs two columns in data.sparse to make a pair; list another, or choose "
        "the preset lr");
  }
  // A lone column makes no pairs, which leaves the other terms.
  const bool uses_pairs = has_pairs && signature.sparse_columns.size() > 1;
  PresetWriter writer(*this, signature);
  if (uses_pairs || is_deep(preset)) writer.embedding();
  if (preset != Preset::kDnn) writer.wide(!is_deep(preset));
  if (uses_pairs) writer.pairs();
  if (is_deep(preset)) writer.deep();
  return writer.finish();
}

}  // namespace flotilla::graph
