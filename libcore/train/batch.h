#pragma once

#include <optional>

#include "train/workplace.h"

namespace flotilla::train {

// Where a batch's arrays lie in one block of bytes, which reaches a GPU in one copy. The block has
// ids and their presence if the GPU holds the tables, and otherwise places.
struct Packing {
  Packing(const Workplace& work, size_t capacity);

  size_t labels = 0;
  size_t dense = 0;
  size_t cells = 0;
  size_t present = 0;
  size_t bytes = 0;
};

// All of a step that needs no parameter, for one lane or for neighbouring lanes fused.
struct Batch {
  Batch(const Workplace& work, const data::DataOptions& options, size_t capacity);
  // Works out the rest from `examples`.
  void finish();

  size_t reader = 0;  // To which it goes back.
  size_t lane = 0;
  size_t lanes = 1;
  uint64_t step = 0;
  data::Account account;
  data::Examples examples;
  std::optional<ps::KeyPlan> keys;  // Unset with no client.
  Packing packing;
  backend::Array<std::byte> packed;  // Empty on the CPU.
  bool packs_ids;
};

}  // namespace flotilla::train
