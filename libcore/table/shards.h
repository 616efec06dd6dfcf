// How parameters are cut up. The cuts follow from the model alone, never from the cluster.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backend/device.h"
#include "base/hash.h"
#include "tensor/layout.h"

namespace flotilla::table {

inline constexpr size_t kShards = 256;
inline constexpr size_t kBlockFloats = backend::kMeasuredFloats;

using ShardSet = std::bitset<kShards>;

// Ids are mixed first, so that small or patterned ones spread as well as hashes do.
constexpr size_t shard_of(uint64_t id) {
  return mix(id) >> 56;
}

// A run of one dense parameter's weights.
struct Block {
  // Where it lies among the dense weights.
  size_t start(const Layout& layout) const { return layout.parameters[parameter].offset + offset; }

  size_t parameter = 0;
  size_t offset = 0;  // Within the parameter.
  size_t size = 0;
  size_t shard = 0;
};

// The blocks in `shards`, of one home or of any, in the model's order. Block i of the model is in
// shard i mod kShards.
std::vector<Block> dense_blocks(const Layout& layout, const ShardSet& shards,
                                std::optional<Home> home);

}  // namespace flotilla::table
