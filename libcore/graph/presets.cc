#include "graph/presets.h"

#include <fmt/core.h>

#include <map>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::graph {
namespace {

// The sparse columns whose vectors have one width.
struct Width {
  std::string suffix;  // Of its layers' names.
  config::Names columns;
  size_t fields = 0;
};

std::map<int64_t, Width> widths_of(const ModelOptions& options, const Signature& signature) {
  const std::vector<std::string>& known = signature.sparse_columns;
  if (!options.dims.is_null() && !options.dims.is_map())
    options.dims.fail("expected columns and their widths, such as {user: 32}");
  std::vector<int64_t> dims(known.size(), options.embedding_dim);
  for (const std::string& key : options.dims.names) {
    const config::Value& entry = options.dims[key];
    int64_t dim = 0;
    config::decode(entry, dim);
    if (dim < 1 || dim > 65536) entry.fail("give a width from 1 to 65536");
    for (const std::string& name : config::names_in(key, entry)) {
      const auto is_it = [&](const std::string& other) { return equal_ignoring_case(name, other); };
      if (std::ranges::none_of(known, is_it))
        entry.fail(fmt::format("{} is not in data.sparse{}", quote(name), suggest(name, known)));
      for (size_t column = 0; column < known.size(); ++column)
        dims[column] = is_it(known[column]) ? dim : dims[column];
    }
  }
  std::map<int64_t, Width> widths;
  std::map<std::string, int64_t> of_table;
  for (size_t column = 0; column < known.size(); ++column) {
    if (of_table.emplace(signature.tables[column], dims[column]).first->second != dims[column])
      options.dims.fail(fmt::format("the columns of the table {} need one width",
                                    quote(signature.tables[column])));
    Width& own = widths[dims[column]];
    if (dims[column] != options.embedding_dim) own.suffix = fmt::format("_{}", dims[column]);
    if (own.columns.empty() || own.columns.back() != known[column])
      own.columns.push_back(known[column]);
    ++own.fields;
  }
  return widths;
}

// Writes a preset's layers as a user would. Its output is the sum of its terms.
class PresetWriter {
 public:
  PresetWriter(const ModelOptions& options, const Signature& signature,
               std::map<int64_t, Width> widths)
      : options_(options),
        widths_(std::move(widths)),
        outputs_(signature.outputs()),
        has_dense_(signature.dense_width > 0),
        has_sparse_(!signature.sparse_columns.empty()) {}

  void embedding() {
    for (const auto& [dim, width] : widths_) {
      const std::string columns =
          widths_.size() > 1 ? ", columns: " + config::to_line(config::encode(width.columns)) : "";
      inputs_.push_back(
          layer("embedding" + width.suffix, "type: embedding, dim: {}{}", dim, columns));
    }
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
    for (const auto& [dim, width] : widths_) {
      if (width.fields < 2) continue;
      const std::string& suffix = width.suffix;
      std::string term = layer("fm" + suffix, "type: fm, input: embedding{}, per_dimension: {}",
                               suffix, outputs_ > 1);
      if (outputs_ > 1)
        term = layer("fm_classes" + suffix, "type: dense, units: {}, bias: false", outputs_);
      terms_.push_back(term);
    }
  }

  void deep() {
    if (has_dense_) inputs_.emplace_back("dense_input");
    std::string input = inputs_.size() > 1
                            ? layer("features", "type: concat, input: [{}]", join(inputs_))
                            : inputs_[0];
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
  const std::map<int64_t, Width> widths_;
  size_t outputs_;
  bool has_dense_;
  bool has_sparse_;
  std::vector<std::string> inputs_;  // Of the hidden layers.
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
  section.add("dims", dims, "Sparse columns whose vectors have another width, as in `{user: 32}`.")
      .only_with("a preset other than lr",
                 [this] { return layers.is_null() && preset != Preset::kLr; });
}

config::Value ModelOptions::layer_list(const Signature& signature) const {
  if (!layers.is_null()) return layers;
  const bool has_pairs = preset == Preset::kFm || preset == Preset::kDeepFm;
  if (has_pairs && signature.sparse_columns.empty()) {
    throw InputError(
        "model.preset: fm and deepfm need columns in data.sparse; list some, or choose the preset "
        "lr or dnn");
  }
  const std::map<int64_t, Width> widths = widths_of(*this, signature);
  for (const auto& [dim, width] : widths) {
    if (preset != Preset::kFm || width.fields > 1) continue;
    throw InputError(
        "model.preset: fm needs two columns in data.sparse to make a pair, and {} is alone in its "
        "width; list another, give a list `pooling: none`, or choose the preset lr",
        quote(width.columns[0]));
  }
  PresetWriter writer(*this, signature, widths);
  if (preset != Preset::kLr) writer.embedding();
  if (preset != Preset::kDnn) writer.wide(!is_deep(preset));
  if (has_pairs) writer.pairs();  // A lone column makes none, which leaves the other terms.
  if (is_deep(preset)) writer.deep();
  return writer.finish();
}

}  // namespace flotilla::graph
