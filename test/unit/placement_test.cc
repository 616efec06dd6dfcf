#include "cluster/placement.h"

#include <set>

#include "testing.h"

namespace flotilla::testing {
namespace {

using Held = std::vector<table::ShardSet>;

size_t copies_to_make(const Held& before, const Held& after) {
  size_t count = 0;
  for (size_t host = 0; host < after.size(); ++host) count += (after[host] & ~before[host]).count();
  return count;
}

}  // namespace

TEST_CASE("copies of shards are even, on different machines, and stay where they are") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const size_t copies = 1 + seed % 3;
    const size_t machine_count = 1 + draw(seed, 0) % 4;
    std::vector<size_t> machines(machine_count * (1 + draw(seed, 1) % 3));
    for (size_t host = 0; host < machines.size(); ++host) machines[host] = host % machine_count;
    const Held held = cluster::place_shards(Held(machines.size()), machines, copies);
    REQUIRE((cluster::place_shards(held, machines, copies) == held));
    REQUIRE((cluster::unpack_sets(cluster::pack(held)) == held));
    const cluster::ShardMap map(held);
    for (size_t shard = 0; shard < table::kShards; ++shard) {
      std::multiset<size_t> used;
      size_t primaries = 0;
      for (size_t host = 0; host < held.size(); ++host) {
        if (held[host][shard]) used.insert(machines[host]);
        primaries += (map.primaries_of(host) & held[host])[shard] ? 1 : 0;
      }
      REQUIRE(used.size() == std::min(copies, held.size()));
      REQUIRE(std::set(used.begin(), used.end()).size() == std::min(copies, machine_count));
      REQUIRE(primaries == 1);
    }
    const auto [least, most] = std::ranges::minmax(held, {}, &table::ShardSet::count);
    REQUIRE(most.count() - least.count() <= 1);
  }
}

TEST_CASE("a host that comes takes only its share, and one that goes leaves only its own") {
  const size_t copies = GENERATE(1, 2);
  Held held(copies, table::ShardSet().set());
  std::vector<size_t> machines(copies);
  while (held.size() < 9) {
    held.emplace_back();
    machines.push_back(0);
    const Held after = cluster::place_shards(held, machines, copies);
    REQUIRE(copies_to_make(held, after) == after.back().count());
    held = after;
  }
  while (held.size() > copies) {
    const size_t lost = held[0].count();
    held.erase(held.begin());
    machines.pop_back();
    const Held after = cluster::place_shards(held, machines, copies);
    REQUIRE(copies_to_make(held, after) <= lost + (copies - 1) * lost / 4);
    held = after;
  }
}

TEST_CASE("a replacement gets just the lanes that were lost, and a newcomer moves the fewest") {
  const auto firsts = [](const std::vector<cluster::LaneRange>& before, size_t lanes) {
    std::vector<size_t> found;
    for (const auto range : cluster::place_lanes(before, lanes))
      found.push_back(range.size() > 0 ? range.first : 99);
    return found;
  };
  CHECK(firsts({{4, 6}, {}, {0, 2}}, 6) == std::vector<size_t>{4, 2, 0});
  CHECK(firsts({{0, 3}, {3, 6}, {}}, 6) == std::vector<size_t>{0, 4, 2});
  CHECK(firsts({{}, {1, 2}, {0, 1}}, 2) == std::vector<size_t>{99, 1, 0});
}

}  // namespace flotilla::testing
