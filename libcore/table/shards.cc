#include "table/shards.h"

#include <algorithm>

namespace flotilla::table {

std::vector<Block> dense_blocks(const Layout& layout, const ShardSet& shards,
                                std::optional<Home> home) {
  std::vector<Block> blocks;
  size_t number = 0;
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    const size_t size = layout.parameters[p].sparse ? 0 : layout.parameters[p].size();
    for (size_t offset = 0; offset < size; offset += kBlockFloats, ++number) {
      if (shards[number % kShards] && (!home || home == layout.parameters[p].home)) {
        blocks.push_back({p, offset, std::min(kBlockFloats, size - offset), number % kShards});
      }
    }
  }
  return blocks;
}

}  // namespace flotilla::table
