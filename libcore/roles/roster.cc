#include "roles/roster.h"

#include <algorithm>

#include "base/text.h"
#include "roles/plan.h"

namespace flotilla::roles {
namespace {

using cluster::Member;

uint32_t rank_of(const Member& member, const std::vector<Member*>& among) {
  return static_cast<uint32_t>(std::ranges::find(among, &member) - among.begin());
}

size_t count_on_same_cores(const Member& member, const std::vector<Member*>& among) {
  return static_cast<size_t>(std::ranges::count_if(among, [&](const Member* other) {
    return other->join.host == member.join.host && other->join.cores == member.join.cores;
  }));
}

bool has_gpu(const Member* worker) {
  return !worker->ready.gpus.empty();
}

}  // namespace

Roster::Roster(const Job& job, cluster::Membership& members, std::optional<size_t> stored_lanes)
    : job_(job),
      workers_(members.active(wire::Role::Worker)),
      servers_(members.active(wire::Role::Server)),
      nodes_(servers_) {
  nodes_.insert(nodes_.end(), workers_.begin(), workers_.end());
  std::ranges::copy_if(nodes_, std::back_inserter(hosts_),
                       [](const Member* node) { return node->ready.serves; });
  size_t computers = 0;
  for (const Member* worker : workers_) computers += has_gpu(worker) ? 1 : threads(*worker);
  lanes_ = stored_lanes.value_or(job.trainer.choose_lanes(computers));
  std::ranges::copy_if(workers_, std::back_inserter(ranks_),
                       [&](const Member* worker) { return lanes(*worker).size() > 0; });
  share_gpus();
  if (allreduces()) check_allreduce();
}

bool Roster::allreduces() const {
  return ranks_.size() > 1 && job_.layout.has_any(Home::kWorkers);
}

// Each takes the least used of the GPUs that it may use. Those with no choice go first.
void Roster::share_gpus() {
  std::vector<Member*> choosers;
  std::ranges::copy_if(ranks_, std::back_inserter(choosers), has_gpu);
  std::ranges::stable_sort(choosers, {},
                           [](const Member* worker) { return worker->ready.gpus.size(); });
  std::map<std::pair<std::string, std::string>, size_t> users;
  for (const Member* worker : choosers) {
    const std::vector<std::string>& gpus = worker->ready.gpus;
    const auto least = std::ranges::min_element(gpus, {}, [&](const std::string& gpu) {
      return users[{worker->join.host, gpu}];
    });
    gpu_of_[worker] = static_cast<size_t>(least - gpus.begin());
    shares_gpus_ |= ++users[{worker->join.host, *least}] > 1;
  }
}

void Roster::check_allreduce() const {
  job_.strategy.allreduce.check_ranks(ranks_.size());
  const auto without = std::ranges::find_if_not(ranks_, has_gpu);
  if (!uses_gpus() || without == ranks_.end()) return;
  const std::string& why = (*without)->ready.why_no_gpu;
  throw InputError(
      "{} computes on a GPU and {} on its CPUs{}, and one allreduce cannot join the two; give "
      "all of them a GPU, or set trainer.device: cpu",
      (*std::ranges::find_if(ranks_, has_gpu))->name, (*without)->name,
      why.empty() ? "" : " (" + why + ")");
}

size_t Roster::threads(const Member& member) const {
  if (member.ready.threads > 0) return member.ready.threads;
  const size_t cores = member.join.cores.size();
  const size_t workers = count_on_same_cores(member, workers_);
  if (member.join.role == wire::Role::Worker) return worker_threads(cores, workers);
  return server_threads(cores, workers, count_on_same_cores(member, hosts_), job_.strategy.sync);
}

cluster::LaneRange Roster::lanes(const Member& member) const {
  if (member.join.role != wire::Role::Worker) return {};
  return cluster::LaneRange::of_worker(rank_of(member, workers_), workers_.size(), lanes_);
}

std::string Roster::describe_device(const Member& member) const {
  if (member.join.role != wire::Role::Worker) return "";
  const auto found = gpu_of_.find(&member);
  if (found == gpu_of_.end()) return "cpu";
  return fmt::format("{} at {}", member.ready.gpu_name, member.ready.gpus[found->second]);
}

std::vector<std::string> Roster::describe_devices() const {
  std::map<std::string, std::vector<std::string>> users;
  for (const Member* worker : ranks_) {
    const std::string& why = worker->ready.why_no_gpu;
    users[describe_device(*worker) + (why.empty() ? "" : ", as " + why)].push_back(worker->name);
  }
  std::vector<std::string> lines;
  lines.reserve(users.size() + 1);
  for (const auto& [device, names] : users) {
    lines.push_back(fmt::format("device of {}: {}",
                                names.size() > 4 ? counted(names.size(), "worker") : join(names),
                                device));
  }
  if (uses_gpus() && !job_.layout.tables.empty()) {
    lines.push_back(fmt::format("tables: {}", hosts_.empty()     ? "on the GPU"
                                              : servers_.empty() ? "in the workers' host memory"
                                                                 : "on the pservers"));
  }
  return lines;
}

std::vector<std::string> Roster::describe_unused() const {
  std::vector<std::string> lines;
  const auto note = [&](bool applies, const std::string& what, const char* why) {
    if (applies) lines.push_back(fmt::format("unused: {}, as {}", what, why));
  };
  note(ranks_.size() < workers_.size(), counted(workers_.size() - ranks_.size(), "worker"),
       "there are fewer lanes than workers");
  note(job_.trainer.tf32 && !uses_gpus(), "trainer.tf32", "no worker has a GPU");
  note(job_.trainer.host_tables && (!uses_gpus() || nodes_.size() > 1), "trainer.host_tables",
       "only a lone worker keeps tables on a GPU");
  const std::optional<std::string> change = job_.strategy.allreduce.first_change();
  note(change && !allreduces(), "strategy." + change.value_or(""),
       "one worker has nobody to allreduce with");
  return lines;
}

wire::ServeT Roster::serve_task(const Member& host) const {
  // Beside its lanes, a worker's shards get the share of the cores that a pserver's would.
  const bool yields = host.join.role == wire::Role::Worker && host.ready.threads == 0;
  return {.rank = rank_of(host, hosts_),
          .threads = static_cast<uint32_t>(
              yields ? server_threads(threads(host), 1, 1, job_.strategy.sync) : threads(host)),
          .lanes = static_cast<uint32_t>(lanes_),
          .servers = static_cast<uint32_t>(hosts_.size()),
          .server_of_shard = cluster::ShardMap::even(hosts_.size()).server_of_shard};
}

wire::CountT Roster::count_task(const Member& worker) const {
  if (!allreduces() || !gpu_of_.contains(&worker)) return {};
  const size_t ids =
      &worker == ranks_[0] ? job_.strategy.allreduce.communicator_count(ranks_.size()) : 0;
  return {.uses_nccl = true, .shares_gpus = shares_gpus_, .nccl_ids = static_cast<uint32_t>(ids)};
}

std::unique_ptr<wire::EndpointT> Roster::endpoint(const Member& member, uint16_t port) const {
  return std::make_unique<wire::EndpointT>(
      wire::EndpointT{.name = member.name,
                      .host = member.ready.host,
                      .port = port,
                      .number = static_cast<int32_t>(rank_of(member, nodes_))});
}

wire::StartT Roster::start_task(const Member& worker) const {
  wire::StartT start;
  start.rank = rank_of(worker, ranks_);
  start.threads = static_cast<uint32_t>(threads(worker));
  start.lanes = static_cast<uint32_t>(lanes_);
  start.first_lane = static_cast<uint32_t>(lanes(worker).first);
  start.end_lane = static_cast<uint32_t>(lanes(worker).end);
  if (gpu_of_.contains(&worker)) start.gpu = static_cast<uint32_t>(gpu_of_.at(&worker));
  if (!hosts_.empty())
    start.server_of_shard = cluster::ShardMap::even(hosts_.size()).server_of_shard;
  for (const Member* host : hosts_) start.servers.push_back(endpoint(*host, host->ready.port));
  if (!allreduces()) return start;
  for (const Member* rank : ranks_) start.ranks.push_back(endpoint(*rank, rank->ready.mesh_port));
  return start;
}

}  // namespace flotilla::roles
