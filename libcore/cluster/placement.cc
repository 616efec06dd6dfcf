#include "cluster/placement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace flotilla::cluster {
namespace {

using table::kShards;
using table::ShardSet;

constexpr size_t kSetWords = kShards / 64;

std::vector<size_t> hosts_of(size_t shard, const std::vector<ShardSet>& held) {
  std::vector<size_t> hosts;
  for (size_t host = 0; host < held.size(); ++host) {
    if (held[host][shard]) hosts.push_back(host);
  }
  return hosts;
}

class Placer {
 public:
  Placer(std::vector<ShardSet> held, std::span<const size_t> machines, size_t copies)
      : before_(held),
        held_(std::move(held)),
        machines_(machines),
        copies_(std::min(copies, held_.size())),
        spread_(std::min(copies_, std::set(machines.begin(), machines.end()).size())) {}

  std::vector<ShardSet> place() {
    for (size_t shard = 0; shard < kShards; ++shard) trim(shard);
    for (size_t shard = 0; shard < kShards; ++shard) fill(shard);
    while (move_one()) {
    }
    return held_;
  }

 private:
  size_t copies_beside(size_t host, const std::vector<size_t>& hosts) const {
    return static_cast<size_t>(std::ranges::count_if(
        hosts, [&](size_t other) { return other != host && machines_[other] == machines_[host]; }));
  }

  size_t spread_of(const std::vector<size_t>& hosts) const {
    std::set<size_t> machines;
    for (const size_t host : hosts) machines.insert(machines_[host]);
    return machines.size();
  }

  // Drops the copies that are too many, or that leave no room for one on another machine.
  void trim(size_t shard) {
    std::vector<size_t> hosts = hosts_of(shard, held_);
    while (hosts.size() + spread_ - std::min(spread_, spread_of(hosts)) > copies_) {
      const size_t dropped = std::ranges::max(hosts, {}, [&](size_t host) {
        return std::pair(copies_beside(host, hosts), held_[host].count());
      });
      held_[dropped].reset(shard);
      std::erase(hosts, dropped);
    }
  }

  void fill(size_t shard) {
    std::vector<size_t> all(held_.size());
    std::iota(all.begin(), all.end(), 0);
    for (std::vector<size_t> hosts = hosts_of(shard, held_); hosts.size() < copies_;) {
      const bool must_spread = spread_of(hosts) < spread_;
      hosts.push_back(std::ranges::min(all, {}, [&](size_t host) {
        return std::tuple(held_[host].test(shard), must_spread && copies_beside(host, hosts) > 0,
                          held_[host].count());
      }));
      held_[hosts.back()].set(shard);
    }
  }

  // A copy that has yet to be made costs nothing to move, so those are tried first.
  bool move_one() {
    std::vector<size_t> by_load(held_.size());
    std::iota(by_load.begin(), by_load.end(), 0);
    std::ranges::stable_sort(by_load, {}, [&](size_t host) { return held_[host].count(); });
    for (const size_t to : by_load) {
      for (auto from = by_load.rbegin(); held_[*from].count() > held_[to].count() + 1; ++from) {
        if (move(held_[*from] & ~before_[*from], *from, to) || move(held_[*from], *from, to))
          return true;
      }
    }
    return false;
  }

  // The highest go first, since the lowest have the dense blocks of a small model.
  bool move(const ShardSet& shards, size_t from, size_t to) {
    for (size_t shard = kShards; shard-- > 0;) {
      if (!shards[shard] || held_[to][shard]) continue;
      std::vector<size_t> hosts = hosts_of(shard, held_);
      std::ranges::replace(hosts, from, to);
      if (spread_of(hosts) < spread_) continue;
      held_[from].reset(shard);
      held_[to].set(shard);
      return true;
    }
    return false;
  }

  const std::vector<ShardSet> before_;
  std::vector<ShardSet> held_;
  const std::span<const size_t> machines_;
  const size_t copies_;
  const size_t spread_;
};

}  // namespace

ShardMap::ShardMap(std::vector<ShardSet> held)
    : held_(std::move(held)), primaries_(held_.size()), routes_(held_.size()) {
  choose_primaries();
  // A group's key is its primary, and then all its hosts.
  std::vector<std::vector<size_t>> keys;
  std::map<std::vector<size_t>, uint32_t> numbers;
  for (size_t shard = 0; shard < kShards; ++shard) {
    std::vector<size_t>& key = keys.emplace_back(hosts_of(shard, held_));
    std::ranges::stable_partition(key, [&](size_t host) { return primaries_[host].test(shard); });
    numbers[key];
  }
  for (auto& [key, number] : numbers) {
    number = static_cast<uint32_t>(groups_++);
    routes_[key[0]].groups.push_back(number);
    ++routes_[key[0]].primaries;
  }
  for (const auto& [key, number] : numbers) {
    for (const size_t host : std::span(key).subspan(1)) routes_[host].groups.push_back(number);
  }
  for (const std::vector<size_t>& key : keys) group_of_shard_.push_back(numbers[key]);
}

// The shards that have no choice go first.
void ShardMap::choose_primaries() {
  for (const bool is_sole : {true, false}) {
    for (size_t shard = 0; shard < kShards; ++shard) {
      const std::vector<size_t> hosts = hosts_of(shard, held_);
      if (hosts.empty()) throw Error("no node holds shard {}", shard);
      if (is_sole != (hosts.size() == 1)) continue;
      const auto load = [&](size_t host) { return primaries_[host].count(); };
      primaries_[std::ranges::min(hosts, {}, load)].set(shard);
    }
  }
}

ShardMap ShardMap::even(size_t hosts) {
  std::vector<ShardSet> held(hosts);
  for (size_t shard = 0; shard < kShards; ++shard) held[shard % hosts].set(shard);
  return ShardMap(std::move(held));
}

std::vector<ShardSet> place_shards(std::vector<ShardSet> held, std::span<const size_t> machines,
                                   size_t copies) {
  return Placer(std::move(held), machines, copies).place();
}

std::vector<uint64_t> pack(std::span<const ShardSet> sets) {
  std::vector<uint64_t> words(sets.size() * kSetWords);
  for (size_t bit = 0; bit < sets.size() * kShards; ++bit) {
    words[bit / 64] |= uint64_t{sets[bit / kShards][bit % kShards]} << (bit % 64);
  }
  return words;
}

std::vector<uint64_t> pack(const ShardSet& set) {
  return pack(std::span(&set, 1));
}

ShardSet unpack_set(std::span<const uint64_t> words) {
  ShardSet set;
  for (size_t word = 0; word < std::min(kSetWords, words.size()); ++word) {
    set |= ShardSet(words[word]) << (64 * word);
  }
  return set;
}

std::vector<ShardSet> unpack_sets(std::span<const uint64_t> words) {
  std::vector<ShardSet> sets;
  for (size_t at = 0; at < words.size(); at += kSetWords)
    sets.push_back(unpack_set(words.subspan(at)));
  return sets;
}

// Ranges go to the workers that had the most of them, and those that are left to the rest.
std::vector<LaneRange> place_lanes(std::span<const LaneRange> before, size_t lanes) {
  const size_t ranks = std::min(before.size(), lanes);
  std::vector<std::tuple<size_t, size_t, size_t>> claims;  // Lanes not in common, rank, worker.
  for (size_t worker = 0; worker < before.size(); ++worker) {
    const LaneRange had = before[worker];
    for (size_t rank = had.first * ranks / lanes; rank < ranks && had.size() > 0; ++rank) {
      const LaneRange range = LaneRange::of_worker(rank, ranks, lanes);
      if (range.first >= had.end) break;
      const size_t common = std::min(range.end, had.end) - std::max(range.first, had.first);
      claims.emplace_back(lanes - common, rank, worker);
    }
  }
  std::ranges::sort(claims);
  std::vector<LaneRange> after(before.size());
  std::vector<bool> is_taken(ranks);
  const auto give = [&](size_t rank, size_t worker) {
    if (is_taken[rank] || after[worker].size() > 0) return;
    is_taken[rank] = true;
    after[worker] = LaneRange::of_worker(rank, ranks, lanes);
  };
  for (const auto& [unused, rank, worker] : claims) give(rank, worker);
  for (size_t rank = 0, worker = 0; rank < ranks; ++rank) {
    while (!is_taken[rank]) give(rank, worker++);
  }
  return after;
}

}  // namespace flotilla::cluster
