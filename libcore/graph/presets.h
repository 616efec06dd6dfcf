// The `model` section of a job, and the layer lists that its presets stand for.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/op.h"

namespace flotilla::graph {

struct ModelOptions {
  enum class Preset { kLr, kFm, kDnn, kWideDeep, kDeepFm };
  enum class Loss { kAuto, kBinary, kMulticlass, kRegression };

  void declare(config::Section& section);

  // `layers` if there are any, or else the preset's.
  config::Value layer_list(const Signature& signature) const;

  Preset preset = Preset::kDeepFm;
  int64_t embedding_dim = 16;
  std::vector<int64_t> hidden{64, 32};
  config::Value layers;
  Loss loss = Loss::kAuto;
  config::Value tables;
  config::Value dims;
};

}  // namespace flotilla::graph
