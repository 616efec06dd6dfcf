#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/membership.h"
#include "cluster/placement.h"
#include "roles/job.h"

namespace flotilla::roles {

// Who does what in a complete cluster: its lanes, shards, ranks, threads and GPUs.
class Roster {
 public:
  // Throws InputError if the workers' devices or number do not suit the job.
  Roster(const Job& job, cluster::Membership& members, std::optional<size_t> stored_lanes);

  const std::vector<cluster::Member*>& workers() const { return workers_; }
  // The nodes that hold shards.
  const std::vector<cluster::Member*>& hosts() const { return hosts_; }
  // Pservers, and then workers.
  const std::vector<cluster::Member*>& nodes() const { return nodes_; }
  size_t lane_count() const { return lanes_; }
  bool uses_gpus() const { return !gpu_of_.empty(); }

  size_t threads(const cluster::Member& member) const;
  cluster::LaneRange lanes(const cluster::Member& member) const;
  // Empty for a pserver.
  std::string describe_device(const cluster::Member& member) const;
  // Lines for the log: where the workers compute and why, and what this cluster leaves unused.
  std::vector<std::string> describe_devices() const;
  std::vector<std::string> describe_unused() const;

  // The parts of the tasks that follow from the roster.
  wire::ServeT serve_task(const cluster::Member& host) const;
  wire::CountT count_task(const cluster::Member& worker) const;
  wire::StartT start_task(const cluster::Member& worker) const;

 private:
  void share_gpus();
  void check_allreduce() const;
  bool allreduces() const;
  std::unique_ptr<wire::EndpointT> endpoint(const cluster::Member& member, uint16_t port) const;

  const Job& job_;
  const std::vector<cluster::Member*> workers_;
  const std::vector<cluster::Member*> servers_;
  std::vector<cluster::Member*> nodes_;
  std::vector<cluster::Member*> hosts_;
  std::vector<cluster::Member*> ranks_;  // The workers that have lanes.
  size_t lanes_ = 1;
  std::map<const cluster::Member*, size_t> gpu_of_;
  bool shares_gpus_ = false;
};

}  // namespace flotilla::roles
