#include "graph/presets.h"

#include "graph/layer.h"
#include "graph/presets/writer.h"

namespace flotilla::graph {

void ModelOptions::declare(config::Section& section) {
  using enum Preset;
  const auto is = [this](auto... presets) {
    return [this, presets...] { return layers.is_null() && ((preset == presets) || ...); };
  };
  const auto is_between = [this](Preset first) {
    return [this, first] { return layers.is_null() && preset >= first && preset < kResNet; };
  };
  const char* const has_vectors = "a preset other than lr, resnet and mobilenet";
  const char* const has_images = "the presets resnet and mobilenet";
  section
      .choice("preset", preset,
              {"lr", "fm", "dnn", "wide_deep", "deepfm", "dcn_v2", "dlrm", "din", "mmoe",
               "two_tower", "resnet", "mobilenet"},
              "A [ready-made list of layers](models.md#presets), which `ms-sched check` prints.")
      .only_with("no `layers`", [this] { return layers.is_null(); });
  section.add("embedding_dim", embedding_dim, "The width of each id's vector.")
      .range(1, 65536)
      .only_with(has_vectors, is_between(kFm));
  section.add("hidden", hidden, "The widths of the hidden layers.")
      .range(1, kMaxWidth)
      .only_with("a preset other than lr, fm, resnet and mobilenet", is_between(kDnn));
  section.add("cross_layers", cross_layers, "How many there are.")
      .range(1, 64)
      .only_with("the preset dcn_v2", is(kDcnV2));
  section.add("cross_rank", cross_rank, "The rank of their weights. Unset: full.")
      .range(1, kMaxWidth)
      .only_with("the preset dcn_v2", is(kDcnV2));
  section.add("bottom", bottom, "The layers over the dense columns, before one of `embedding_dim`.")
      .range(1, kMaxWidth)
      .only_with("the preset dlrm", is(kDlrm));
  section.add("attention", attention, "The layers that score each place of a history.")
      .range(1, kMaxWidth)
      .only_with("the preset din", is(kDin));
  section.add("experts", experts, "How many there are, each with the layers of `hidden`.")
      .range(2, 256)
      .only_with("the preset mmoe", is(kMmoe));
  section.add("tower", tower, "Each task's own layers.")
      .range(1, kMaxWidth)
      .only_with("the preset mmoe", is(kMmoe));
  section
      .add("item", item,
           "The item's sparse columns, with its id first. All other features are the query's.")
      .only_with("the preset two_tower", is(kTwoTower));
  section.add("temperature", temperature, "It divides the cosine of the two vectors.")
      .range(1e-6, 1e6)
      .only_with("the preset two_tower", is(kTwoTower));
  section.add("image", image, "The dense input's `[height, width, channels]`.")
      .range(1, kMaxWidth)
      .only_with(has_images, is(kResNet, kMobileNet));
  section.add("channels", channels, "Of each stage. Every stage but the first halves the image.")
      .range(1, 65536)
      .only_with(has_images, is(kResNet, kMobileNet));
  section.add("blocks", blocks, "In each stage.")
      .range(1, 64)
      .only_with(has_images, is(kResNet, kMobileNet));
  section.add("layers", layers, "Your own list of [layers](#layers), in place of a preset.");
  section.choice("loss", loss, {"auto", "binary", "multiclass", "regression"},
                 "Log loss on a sigmoid, log loss on a softmax, or squared error. `auto` is "
                 "`multiclass` if the label has `classes`, and otherwise `binary`.");
  section.add("tables", tables,
              "Sparse columns that share a table, as in `{items: [item, last_item]}`. Any other "
              "column has a table of its own.");
  section.add("dims", dims, "Sparse columns whose vectors have another width, as in `{user: 32}`.")
      .only_with(has_vectors, is_between(kFm));
}

config::Value ModelOptions::layer_list(const Signature& signature) const {
  constexpr std::array kWriters{write_dcn_v2,    write_dlrm,   write_din,      write_mmoe,
                                write_two_tower, write_resnet, write_mobilenet};
  if (!layers.is_null()) return layers;
  PresetWriter writer(*this, signature);
  if (preset <= Preset::kDeepFm) {
    write_sum_of_terms(writer);
  } else {
    kWriters.at(static_cast<size_t>(preset) - static_cast<size_t>(Preset::kDcnV2))(writer);
  }
  return writer.finish();
}

}  // namespace flotilla::graph
