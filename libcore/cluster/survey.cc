#include "cluster/survey.h"

#include <algorithm>
#include <map>
#include <set>

namespace flotilla::cluster {
namespace {

struct Holder {
  Member* member;
  const Holding* holding;
  bool is_replica;
};

std::vector<Holder> find_holders(std::list<Member>& members, const SurveyOptions& options) {
  std::vector<Holder> holders;
  for (Member& member : members) {
    if (member.shards && member.shards->shards.any())
      holders.push_back({&member, &*member.shards, false});
    if (member.replica && (member.is_active() || options.counts_all_replicas) &&
        (!options.needs_lanes || member.replica->lanes.size() > 0)) {
      holders.push_back({&member, &*member.replica, true});
    }
  }
  std::erase_if(holders,
                [&](const Holder& each) { return each.holding->formation < options.since; });
  return holders;
}

std::optional<Standing> gather(const std::vector<Holder>& holders, const SurveyOptions& options) {
  Standing standing;
  table::ShardSet covered;
  size_t lanes = 0;
  std::set<size_t> stages;
  for (const Holder& holder : holders) {
    (holder.is_replica ? standing.replicas : standing.hosts).push_back(holder.member);
    lanes += holder.holding->lanes.size();
    if (holder.is_replica) {
      stages.insert(holder.holding->stage);
      standing.staging = holder.holding->staging;
    }
    covered |= holder.holding->shards;
    standing.is_settled &= !holder.holding->is_staged &&
                           holder.holding->ledger.agrees_with(holders[0].holding->ledger);
  }
  if (holders.empty() || (options.needs_shards && !covered.all()) ||
      (options.needs_replica && standing.replicas.empty()) ||
      (!standing.staging.empty() && stages.size() <= standing.staging.back()) ||
      (options.needs_lanes && lanes != holders[0].holding->ledger.lanes.size())) {
    return std::nullopt;
  }
  return standing;
}

std::optional<Standing> survey_steps(const std::vector<Holder>& holders,
                                     const SurveyOptions& options) {
  std::map<uint64_t, const data::Ledger*, std::greater<>> steps;
  for (const Holder& holder : holders)
    steps[holder.holding->ledger.step()] = &holder.holding->ledger;
  for (const auto& [step, ledger] : steps) {
    std::vector<Holder> there;
    for (const Holder& holder : holders) {
      const uint64_t own = holder.holding->ledger.step();
      if (own == step || (own + 1 == step && holder.holding->is_staged)) there.push_back(holder);
    }
    if (std::optional<Standing> standing = gather(there, options)) {
      standing->ledger = *ledger;
      standing->furthest = ledger->positions();
      for (const Holder& holder : there) {
        if (holder.is_replica && holder.holding->ledger.step() < step)
          standing->behind.push_back(holder.member);
      }
      return standing;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Standing> survey(std::list<Member>& members, const SurveyOptions& options) {
  const std::vector<Holder> holders = find_holders(members, options);
  if (options.synchronous) return survey_steps(holders, options);
  std::optional<Standing> standing = gather(holders, options);
  if (!standing) return std::nullopt;
  standing->ledger = holders[0].holding->ledger;
  standing->furthest = standing->ledger.positions();
  for (const Holder& holder : holders) {
    for (size_t lane = 0; lane < standing->furthest.size(); ++lane) {
      const data::Ledger::Lane& own = holder.holding->ledger.lanes.at(lane);
      if (own.batches < standing->ledger.lanes[lane].batches) standing->ledger.lanes[lane] = own;
      standing->furthest[lane] = std::max(standing->furthest[lane], own.batches);
    }
  }
  return standing;
}

}  // namespace flotilla::cluster
