// Which hosts hold each shard, and which worker each lane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "table/shards.h"

namespace flotilla::cluster {

// Every copy of a shard takes every push. Its primary also answers pulls, and saves it.
class ShardMap {
 public:
  // The shards that have the same hosts, in the same order, make a group.
  struct Route {
    std::vector<uint32_t> groups;  // Those of which a host is the primary come first, and adjoin.
    size_t primaries = 0;
  };

  // From what each host holds, which must cover the shards. It shares the primaries out evenly.
  explicit ShardMap(std::vector<table::ShardSet> held);
  // Shards are dealt out in turn, so that the blocks of one parameter spread over the hosts.
  static ShardMap even(size_t hosts);

  const std::vector<table::ShardSet>& held() const { return held_; }
  const table::ShardSet& shards_of(size_t host) const { return held_[host]; }
  const table::ShardSet& primaries_of(size_t host) const { return primaries_[host]; }
  size_t groups() const { return groups_; }
  size_t group_of(size_t shard) const { return group_of_shard_[shard]; }
  const Route& route(size_t host) const { return routes_[host]; }

 private:
  void choose_primaries();

  std::vector<table::ShardSet> held_;
  std::vector<table::ShardSet> primaries_;
  size_t groups_ = 0;
  std::vector<uint32_t> group_of_shard_;
  std::vector<Route> routes_;
};

// What each host should hold: so many copies of each shard, on as many machines as can be, and in
// equal numbers. It keeps what it can of `held`. Hosts on one machine have one number.
std::vector<table::ShardSet> place_shards(std::vector<table::ShardSet> held,
                                          std::span<const size_t> machines, size_t copies);

// Shard sets as they travel in messages, four words each.
std::vector<uint64_t> pack(std::span<const table::ShardSet> sets);
std::vector<uint64_t> pack(const table::ShardSet& set);
std::vector<table::ShardSet> unpack_sets(std::span<const uint64_t> words);
table::ShardSet unpack_set(std::span<const uint64_t> words);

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

// The lanes of each worker, given those that it had. As many stay as the equal ranges allow.
std::vector<LaneRange> place_lanes(std::span<const LaneRange> before, size_t lanes);

}  // namespace flotilla::cluster
