#pragma once

#include <optional>

#include "train/workplace.h"

namespace flotilla::train {

// Where a batch's arrays lie in one block of bytes, which reaches a GPU in one copy. The block has
// ids and their presence if the GPU holds the tables, and otherwise places. Only `items` and
// `bytes` depend on the number of items.
struct Packing {
  Packing(const Workplace& work, size_t capacity, size_t item_count = 0);

  size_t labels = 0;
  size_t weights = 0;
  size_t seeds = 0;
  size_t dense = 0;
  size_t present = 0;
  size_t cells = 0;
  size_t items = 0;
  size_t bytes = 0;
};

// All of a step that needs no parameter, for one lane or for neighbouring lanes fused.
struct Batch {
  Batch(const Workplace& work, const data::Recipe& recipe, size_t capacity);
  // Works out the rest from `examples` and the job's seed. One with items is left to be packed by
  // the thread that may allocate for a GPU.
  void finish(uint64_t seed);
  void pack_with_items(const Workplace& work, size_t capacity);
  // Adds each id's shows and clicks to its gradient on the host, where its table counts those.
  void add_counts(const Workplace& work, float* d_rows) const;

  size_t reader = 0;  // To which it goes back.
  size_t lane = 0;
  size_t lanes = 1;
  uint64_t step = 0;
  // How many of its lanes are first seen to have no more to stream, and the most steps of those.
  uint32_t endings = 0;
  uint64_t last_step = 0;
  data::Account account;
  data::Examples examples;
  std::vector<size_t> lane_ends;    // Among the examples.
  std::vector<uint32_t> seeds;      // For each example, if an op draws.
  std::optional<ps::KeyPlan> keys;  // Unset with no client.
  Packing packing;
  backend::Array<std::byte> packed;  // Empty on the CPU.
  bool packs_ids;
  bool has_seeds;

 private:
  void pack();
};

}  // namespace flotilla::train
