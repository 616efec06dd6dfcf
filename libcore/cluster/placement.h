// Which pserver holds each shard, and which worker each lane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "table/shards.h"

namespace flotilla::cluster {

struct ShardMap {
  // Shards are dealt out in turn, so that the blocks of one parameter spread over the pservers.
  static ShardMap even(size_t servers) {
    ShardMap map{servers, std::vector<uint32_t>(table::kShards)};
    for (size_t shard = 0; shard < table::kShards; ++shard) {
      map.server_of_shard[shard] = static_cast<uint32_t>(shard % servers);
    }
    return map;
  }

  table::ShardSet shards_of(size_t server) const {
    table::ShardSet shards;
    for (size_t shard = 0; shard < table::kShards; ++shard) {
      shards[shard] = server_of_shard[shard] == server;
    }
    return shards;
  }

  size_t servers = 0;
  std::vector<uint32_t> server_of_shard;
};

struct LaneRange {
  // Neighbouring lanes go to one worker, which can then add up their subtrees.
  static LaneRange of_worker(size_t rank, size_t workers, size_t lanes) {
    const auto start = [&](size_t worker) { return (worker * lanes + workers - 1) / workers; };
    return {start(rank), start(rank + 1)};
  }

  size_t size() const { return end - first; }

  size_t first = 0;
  size_t end = 0;
};

}  // namespace flotilla::cluster
