// The names within a saved model, which its writers and its readers share.
#pragma once

#include "base/pulse.h"
#include "checkpoint/safetensors.h"
#include "tensor/layout.h"

namespace flotilla::checkpoint {

inline constexpr int kModelVersion = 1;  // Of both formats.
inline constexpr const char* kModelFormat = "flotilla-model";
inline constexpr const char* kDeltaFormat = "flotilla-delta";
inline constexpr const char* kModelManifest = "manifest.json";
inline constexpr const char* kModelJob = "job.yaml";
inline constexpr const char* kModelDense = "dense.safetensors";
inline constexpr size_t kRowsAtOnce = 4096;

inline std::string ids_tensor(const TableLayout& table) {
  return "ids:" + table.name;
}

inline std::string removed_tensor(const TableLayout& table) {
  return "removed:" + table.name;
}

// Of a model that was published after a pass.
struct Edition {
  std::string pass;
  // Of a delta: the pass before, its model's digest, and the number of deltas down to a base.
  std::string base;
  std::string base_digest;
  uint64_t depth = 0;
};

FileSum sum_file(const Path& path, const Storage& storage, Pulse& pulse);

}  // namespace flotilla::checkpoint
