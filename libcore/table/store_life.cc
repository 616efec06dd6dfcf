// How a store's rows come and go, and what it remembers of that for its saves.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <queue>
#include <utility>

#include "table/store.h"

namespace flotilla::table {
namespace {

constexpr uint64_t kAdmissionStream = 7;

// Each shard keeps its own part of a cap, so that none has to ask another.
uint64_t quota_of(const Policy& policy, size_t shard) {
  const auto cap = static_cast<uint64_t>(policy.max_rows.value_or(INT64_MAX));
  return cap / kShards + (shard < cap % kShards ? 1 : 0);
}

// The higher a row ranks at the end of a period, the longer it stays. At 0 it goes in any case.
uint64_t rank_of(const Policy& policy, const RowFormat& format, const float* row, uint64_t period) {
  const uint16_t age = format.mark(row).age_in(period);
  if (age >= policy.max_age.value_or(INT64_MAX)) return 0;
  if (!format.has_counts) return 1;
  const float* counts = row + format.counts_offset();
  const float score = policy.score(counts[0], counts[1]) * policy.decay_over(age + 1U);
  if (score < policy.min_score.value_or(0)) return 0;
  return uint64_t{std::bit_cast<uint32_t>(std::abs(score))} << 32 |
         static_cast<uint32_t>(mix(RowIndex::id_of(row))) | 1;
}

}  // namespace

// A row's counts are as of the period of its mark, so the end of a period changes no row.
void Store::note_sightings(Member& own, size_t table) {
  const RowFormat& format = formats_[table];
  if (!format.has_mark) return;
  for (const auto [row, gradient] : own.staged[table]) {
    const Mark before = format.mark(row);
    format.set_mark(row, fresh_mark(before));
    if (!format.has_counts) continue;
    const float kept = options_.policies[table].decay_over(before.age_in(period_));
    float* counts = row + format.counts_offset();
    for (size_t i = 0; i < kCountFloats; ++i)
      counts[i] = kept * counts[i] + gradient[format.weights() + i];
  }
}

// Leaves in `strangers` those that it has admitted. Their gradient was that of zeros, and is
// dropped.
void Store::admit_strangers(Member& own) {
  std::vector<Stranger>& all = own.strangers;
  const auto key = [](const Stranger& each) { return std::pair(each.table, each.id); };
  std::ranges::sort(all, {}, key);
  size_t admitted = 0;
  for (size_t next = 0; next < all.size();) {
    Stranger sum = all[next++];
    for (; next < all.size() && key(all[next]) == key(sum); ++next)
      sum = {sum.table, sum.id, sum.shows + all[next].shows, sum.clicks + all[next].clicks};
    const Policy& policy = options_.policies[sum.table];
    if (const size_t index = candidates_of_[sum.table]; index > 0) {
      float* candidate = own.tables[index].find(sum.id, mix(sum.id));
      Mark mark = fresh_mark(formats_[index].mark(candidate));
      sum.shows += static_cast<float>(mark.sightings);
      if (sum.shows < static_cast<float>(policy.admit_after)) {
        mark.sightings = static_cast<uint8_t>(sum.shows);
        formats_[index].set_mark(candidate, mark);
        continue;
      }
    } else {
      const uint64_t stream =
          draw(seeds_[layout_.tables[sum.table].parameters[0]], kAdmissionStream);
      if (unit_interval(draw(draw(stream, commits_), sum.id)) <
          std::pow(1 - policy.admit_probability, sum.shows))
        continue;
    }
    float* row = create_row(own, sum.table, sum.id, Unknown::kCreate);
    std::ranges::copy(std::array{sum.shows, sum.clicks}, row + formats_[sum.table].counts_offset());
    all[admitted++] = sum;
  }
  all.resize(admitted);
}

void Store::erase_admitted() {
  for (size_t thread = 0; thread < members_.size(); ++thread) {
    Member& own = members_[thread];
    for (auto next = own.strangers.begin(); next != own.strangers.end();) {
      const size_t table = next->table;
      const size_t index = candidates_of_[table];
      own.leaving.clear();
      for (; next != own.strangers.end() && next->table == table; ++next) {
        if (index > 0)
          own.leaving.push_back(
              static_cast<uint32_t>(own.tables[index].number_of(next->id, mix(next->id))));
      }
      std::ranges::sort(own.leaving);
      erase(thread, index, own.leaving);
    }
    own.strangers.clear();
  }
}

void Store::put_candidates(size_t table, std::span<const uint64_t> ids,
                           std::span<const Mark> marks) {
  const size_t index = candidates_of_[table];
  remove(table, ids);
  for (size_t i = 0; index > 0 && i < ids.size(); ++i) {
    RowIndex& candidates = member_of(ids[i]).tables[index];
    if (candidates.find(ids[i], mix(ids[i])) != nullptr) continue;
    Mark mark = fresh_mark(marks[i]);
    mark.period = marks[i].period;
    formats_[index].set_mark(candidates.insert(ids[i], mix(ids[i])), mark);
  }
  relieve();
}

void Store::remove(size_t table, std::span<const uint64_t> ids) {
  const size_t candidates = candidates_of_[table];
  std::vector<uint64_t> distinct(ids.begin(), ids.end());
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  for (const uint64_t id : distinct) {
    Member& own = member_of(id);
    if (own.tables[table].find(id, mix(id)) != nullptr) {
      note_removal(table, id);
    } else if (options_.spill && options_.spill->peek(table, id, own.record)) {
      if (index_of(table, own.record) == table) note_removal(table, id);
      options_.spill->erase(table, id);
    }
  }
  erase_ids(table, distinct);
  if (candidates > 0) erase_ids(candidates, distinct);
}

void Store::note_removal(size_t index, uint64_t id) {
  const size_t table = tables_of_[index];
  if (index == table) --member_of(id).tallies[table].rows[shard_of(id)];
  if (changes_) changes_->removed[table].push_back(id);
  for (Watcher* watcher : watchers_) watcher->removed(table, id);
}

// A spill may hold more ids than memory could list. So its shards go some at a time, and lists that
// grow long are given up, after which the next saves are whole. Shards that are still being copied
// lose what their source does.
void Store::shrink() {
  constexpr size_t kFewIds = 1 << 20;
  const size_t at_once = options_.spill ? kShards / 16 : kShards;
  const uint64_t most_listed =
      options_.spill ? options_.spill->options().memory_limit / 64 / sizeof(uint64_t) : UINT64_MAX;
  const auto count = [](const std::vector<std::vector<uint64_t>>& lists) {
    return std::accumulate(lists.begin(), lists.end(), size_t{0},
                           [](size_t sum, const auto& ids) { return sum + ids.size(); });
  };
  const auto forget = [&] { expired_ = std::vector<std::vector<uint64_t>>(layout_.tables.size()); };
  forget();
  bool is_listed = options_.tracks_changes;
  for (size_t table = 0; table < layout_.tables.size(); ++table) {
    for (size_t first = 0; options_.policies[table].shrinks() && first < kShards;
         first += at_once) {
      shrink_table(table, (~ShardSet() >> (kShards - at_once) << first) & shards());
      is_listed = is_listed && count(expired_) <= most_listed;
      if (!is_listed) forget();
      if (changes_ && count(changes_->removed) > most_listed) changes_.reset();
    }
  }
  if (options_.spill) options_.spill->tidy(options_.beat);
  if (changes_ && count(changes_->removed) > kFewIds + 4 * row_count())
    changes_.reset();  // Nobody is saving.
  expired_period_ = is_listed ? std::optional(period_) : std::nullopt;
  ++period_;
}

void Store::shrink_table(size_t table, const ShardSet& part) {
  const Policy& policy = options_.policies[table];
  const auto rank = [&](const float* row) {
    return rank_of(policy, formats_[table], row, period_);
  };
  // The lowest ranks of each shard, as many as it has rows too many.
  std::vector<std::priority_queue<uint64_t>> lowest(kShards);
  std::array<uint64_t, kShards> excess{};
  ShardSet crowded;
  for (size_t shard = 0; shard < kShards; ++shard) {
    const uint64_t rows = members_[member_of_shard_[shard]].tallies[table].rows[shard];
    excess[shard] = rows - std::min(rows, quota_of(policy, shard));
    crowded[shard] = excess[shard] > 0 && part[shard];
  }
  scan(table, crowded, [&](size_t index, const float* row) {
    const size_t shard = shard_of(RowIndex::id_of(row));
    if (index == table) lowest[shard].push(rank(row));
    if (lowest[shard].size() > excess[shard]) lowest[shard].pop();
  });

  std::vector<uint64_t> forgotten;
  const size_t listed = expired_[table].size();
  scan(table, part, [&](size_t index, const float* row) {
    const uint64_t id = RowIndex::id_of(row);
    const size_t shard = shard_of(id);
    if (index != table) {
      if (formats_[index].mark(row).age_in(period_) >= policy.patience()) forgotten.push_back(id);
    } else if (rank(row) <= (crowded[shard] ? lowest[shard].top() : 0)) {
      expired_[table].push_back(id);
      ++member_of(id).tallies[table].evictions[shard];
    }
  });
  const auto let_go = [&](size_t index, std::span<const uint64_t> ids) {
    for (const uint64_t id : ids) {
      note_removal(index, id);
      if (options_.spill && member_of(id).tables[index].find(id, mix(id)) == nullptr)
        options_.spill->erase(table, id);
    }
    erase_ids(index, ids);
    for (Member& member : members_) member.tables[index].trim();
    options_.beat();
  };
  let_go(table, std::span(expired_[table]).subspan(listed));
  let_go(candidates_of_[table], forgotten);
}

const std::vector<std::vector<uint64_t>>* Store::expired_in(uint64_t period) const {
  const bool expires = std::ranges::any_of(options_.policies, &Policy::expires);
  return options_.tracks_changes && (!expires || expired_period_ == period) ? &expired_ : nullptr;
}

std::optional<Changes> Store::take_changes() {
  if (!options_.tracks_changes) return std::nullopt;
  save_ = (save_ + 1) % Mark::kSaves;
  return std::exchange(changes_,
                       Changes{save_, std::vector<std::vector<uint64_t>>(layout_.tables.size())});
}

TableFigures Store::figures(size_t table, const ShardSet& shards) const {
  TableFigures sum{.rows = row_count(table, shards), .lookups = lookups_[table]};
  sum.hits = sum.lookups;
  uint64_t resident = 0;
  for (const Member& member : members_) {
    const Tally& tally = member.tallies[table];
    for (size_t shard = 0; shard < kShards; ++shard) {
      sum.admissions += shards[shard] ? tally.admissions[shard] : 0;
      sum.evictions += shards[shard] ? tally.evictions[shard] : 0;
    }
    sum.hits -= tally.misses;
    resident += member.tables[table].size();
    if (const size_t index = candidates_of_[table]; index > 0)
      sum.bytes += member.tables[index].size() * formats_[index].bytes();
  }
  // The tiers are not counted by shard, and every shard has much the same part in each.
  const uint64_t all = row_count(table);
  const double share = all > 0 ? static_cast<double>(sum.rows) / static_cast<double>(all) : 1;
  const auto part = [&](uint64_t count) {
    return static_cast<uint64_t>(share * static_cast<double>(count));
  };
  sum.bytes = part(sum.bytes + resident * formats_[table].bytes());
  sum.spilled_rows = part(all - resident);
  return sum;
}

}  // namespace flotilla::table
