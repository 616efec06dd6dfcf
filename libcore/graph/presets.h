// The `model` section of a job, and the layer lists that its presets stand for.
#pragma once

#include <cstdint>
#include <vector>

#include "config/section.h"
#include "graph/signature.h"

namespace flotilla::graph {

struct ModelOptions {
  enum class Preset {
    kLr,
    kFm,
    kDnn,
    kWideDeep,
    kDeepFm,
    kDcnV2,
    kDlrm,
    kDin,
    kMmoe,
    kTwoTower,
    kResNet,
    kMobileNet
  };
  enum class Loss { kAuto, kBinary, kMulticlass, kRegression };

  void declare(config::Section& section);

  // `layers` if there are any, or else the preset's.
  config::Value layer_list(const Signature& signature) const;

  Preset preset = Preset::kDeepFm;
  int64_t embedding_dim = 16;
  std::vector<int64_t> hidden{64, 32};
  int64_t cross_layers = 3;
  std::optional<int64_t> cross_rank;
  std::vector<int64_t> bottom{64};
  std::vector<int64_t> attention{32};
  int64_t experts = 4;
  std::vector<int64_t> tower{16};
  config::Names item;
  double temperature = 0.1;
  std::vector<int64_t> image;
  std::vector<int64_t> channels{16, 32, 64};
  int64_t blocks = 1;
  config::Value layers;
  Loss loss = Loss::kAuto;
  config::Value tables;
  config::Value dims;
};

}  // namespace flotilla::graph
