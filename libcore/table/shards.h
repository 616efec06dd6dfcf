// How parameters are cut up. The cuts follow from the model alone, never from the cluster.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/hash.h"
#include "tensor/layout.h"

namespace flotilla::table {

inline constexpr size_t kShards = 256;
inline constexpr size_t kBlockFloats = 16384;

using ShardSet = std::bitset<kShards>;

// Ids are mixed first, so that small or patterned ones spread as well as hashes do.
constexpr size_t shard_of(uint64_t id) {
  return mix(id) >> 56;
}

// A run of one dense parameter's weights.
struct Block {
  size_t parameter = 0;
  size_t offset = 0;  // Within the parameter.
  size_t size = 0;
};

// The blocks in `shards`, in the model's order. Block i is in shard i mod kShards.
std::vector<Block> dense_blocks(const Layout& layout, const ShardSet& shards);

}  // namespace flotilla::table
