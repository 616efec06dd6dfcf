#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cluster/survey.h"
#include "roles/job/job.h"

namespace flotilla::roles {

// Where a formation takes up the training.
struct Outset {
  cluster::Standing standing;  // With no holders unless the origin is `Kept`.
  wire::Origin origin = wire::Origin::Kept;
  std::string checkpoint;
  bool is_first = false;  // These nodes have yet to train together.
  size_t disks = 1;
};

// Who does what in one formation: its lanes, shards, ranks, threads and GPUs.
class Roster {
 public:
  using Members = std::vector<cluster::Member*>;

  // The lanes that a job gets from its first workers.
  static size_t choose_lanes(const Job& job, cluster::Membership& members);

  // How many lanes one of these workers computes at once.
  static size_t computing_threads(const cluster::Member& worker, const Members& workers);

  // If `is_final`, the formation only has to save what it has: nodes that are leaving take part,
  // and no shard moves. Throws InputError if the workers' devices or number do not suit the job.
  Roster(const Job& job, cluster::Membership& members, Outset outset, bool is_final);

  const Outset& outset() const { return outset_; }
  // The workers that have lanes, in the order of those, and then of their stages.
  const Members& ranks() const { return ranks_; }
  const Members& accelerators() const { return accelerators_; }
  // The nodes that hold shards, or are copying some.
  const Members& hosts() const { return hosts_; }
  // The workers whose replicas are saved: one for each stage, or none.
  const Members& savers() const { return savers_; }
  size_t stages() const { return stages_; }
  // Unset unless it has one.
  std::optional<size_t> stage_of(const cluster::Member& member) const;
  bool has_work_for(const cluster::Member& member) const;
  // Whether these are still the nodes that may be given work.
  bool fits(const cluster::Membership& members) const;
  bool uses_gpus() const { return !gpu_of_.empty(); }

  // What each host has now, and will have once the copies that are under way are whole.
  table::ShardSet shards(const cluster::Member& member) const;
  const table::ShardSet& primaries(size_t host) const { return map().primaries_of(host); }
  const table::ShardSet& target(size_t host) const { return targets_[host]; }
  // The hosts that are copying.
  Members copiers() const;

  size_t threads(const cluster::Member& member) const;
  // Empty for a pserver.
  std::string describe_device(const cluster::Member& member) const;
  // Lines for the log: where the workers compute and why, and what this cluster leaves unused.
  std::vector<std::string> describe_devices() const;
  std::vector<std::string> describe_unused() const;

  // The parts of the tasks that follow from the roster.
  wire::ServeT serve_task(size_t host) const;
  wire::CountT count_task(size_t rank, bool cuts_stages) const;
  // The accelerators come after the ranks.
  wire::StartT start_task(size_t rank) const;

 private:
  const cluster::ShardMap& map() const { return map_.at(0); }
  // Whether it holds the replica as the formation begins with it.
  bool is_level(const cluster::Member* worker) const;
  void share_lanes();
  bool share_lanes(Members takers, size_t disk, cluster::LaneRange lanes);
  void share_stages();
  Members of_stage(const Members& workers, size_t stage) const;
  void choose_root(size_t stage, bool is_final);
  void share_shards(bool is_final);
  void share_gpus();
  void check_allreduce() const;
  bool has_ties() const;
  size_t pipelines() const { return ranks_.size() / stages_; }

  const Job& job_;
  const Outset outset_;
  Members workers_;
  const Members servers_;
  Members accelerators_;
  std::vector<int> active_;  // Their numbers, in the order of joining.
  const size_t stages_;
  Members ranks_;
  Members roots_;  // Each has its stage's replica, or loads it, for the others.
  Members savers_;
  Members hosts_;
  std::vector<cluster::ShardMap> map_;  // Empty if there are no hosts.
  std::vector<table::ShardSet> targets_;
  std::map<const cluster::Member*, size_t> gpu_of_;
  bool shares_gpus_ = false;
  // How many workers and hosts run on each set of cores, under each quota.
  std::map<std::tuple<std::string, std::vector<uint32_t>, uint64_t>, cluster::Size> crowds_;
};

}  // namespace flotilla::roles
