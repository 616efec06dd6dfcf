#include "roles/scheduler/roster.h"

#include <algorithm>

#include "base/text.h"
#include "collective/stage_links.h"
#include "roles/job/plan.h"
#include "roles/job/stages.h"

namespace flotilla::roles {
namespace {

using cluster::Member;

using Members = Roster::Members;

size_t position_of(const Member* member, const Members& among) {
  return static_cast<size_t>(std::ranges::find(among, member) - among.begin());
}

bool is_among(const Member* member, const Members& among) {
  return position_of(member, among) < among.size();
}

Member* with_output(const Members& among, Member* otherwise) {
  const auto found =
      std::ranges::find_if(among, [](const Member* each) { return !each->ready.lacks_output; });
  return found != among.end() ? *found : otherwise;
}

bool has_gpu(const Member* worker) {
  return !worker->ready.gpus.empty();
}

auto cores_of(const Member& member) {
  return std::tuple(member.machine(), member.join.cores, member.join.quota_id);
}

size_t threads_of(const Member& member, cluster::Size crowd, bool synchronous) {
  if (member.ready.threads > 0) return member.ready.threads;
  const size_t cores =
      member.join.quota_cores > 0 ? member.join.quota_cores : member.join.cores.size();
  if (member.seat() == wire::Role::Worker)
    return worker_threads(cores, std::max<size_t>(1, crowd.workers));
  return server_threads(cores, crowd.workers, std::max<size_t>(1, crowd.servers), synchronous);
}

std::vector<int> active_numbers(const cluster::Membership& members) {
  std::vector<int> numbers;
  for (const Member& member : members.all()) {
    if (member.is_active()) numbers.push_back(member.number);
  }
  return numbers;
}

std::unique_ptr<wire::EndpointT> endpoint(const Member& member, const net::Address& address) {
  return std::make_unique<wire::EndpointT>(wire::EndpointT{
      .name = member.name, .host = address.host, .port = address.port, .number = member.number});
}

std::unique_ptr<wire::EndpointT> shards_endpoint(const Member& host) {
  return endpoint(host, {host.ready.host, host.ready.port});
}

}  // namespace

size_t Roster::choose_lanes(const Job& job, cluster::Membership& members) {
  const Members workers = members.active(wire::Role::Worker);
  size_t computers = 0;
  for (const Member* worker : workers) computers += computing_threads(*worker, workers);
  return default_lanes(job, computers, workers.size());
}

size_t Roster::computing_threads(const Member& worker, const Members& workers) {
  const auto crowd = static_cast<size_t>(std::ranges::count(
      workers, cores_of(worker), [](const Member* other) { return cores_of(*other); }));
  return has_gpu(&worker) ? 1 : threads_of(worker, {crowd}, true);
}

Roster::Roster(const Job& job, cluster::Membership& members, Outset outset, bool is_final)
    : job_(job),
      outset_(std::move(outset)),
      workers_(members.active(wire::Role::Worker)),
      servers_(members.active(wire::Role::Server)),
      accelerators_(members.active(wire::Role::Accelerator)),
      active_(active_numbers(members)),
      stages_(count_stages(job, members.wanted().workers)) {
  for (Member& member : members.all()) {
    if (!is_final && !member.is_active()) member.lanes = {};
    if (is_final && member.seat() == wire::Role::Worker && member.is_ready && member.is_leaving)
      (member.is_worker() ? workers_ : accelerators_).push_back(&member);
  }
  stages_ > 1 ? share_stages() : share_lanes();
  if (job.strategy.is_heter() && members.wanted().workers > 1 && accelerators_.empty())
    ranks_.clear();  // Which only a formation that saves can do without.
  for (size_t stage = 0; stage < stages_; ++stage) choose_root(stage, is_final);
  share_shards(is_final);
  share_gpus();
  for (const Member* worker : workers_) ++crowds_[cores_of(*worker)].workers;
  for (const Member* each : accelerators_) ++crowds_[cores_of(*each)].workers;
  for (const Member* host : hosts_) ++crowds_[cores_of(*host)].servers;
  if (has_ties() && !is_final) check_allreduce();
}

bool Roster::is_level(const Member* worker) const {
  return is_among(worker, outset_.standing.replicas) && !is_among(worker, outset_.standing.behind);
}

// False if no worker has that disk.
bool Roster::share_lanes(Members takers, size_t disk, cluster::LaneRange lanes) {
  const Members& holders = outset_.standing.replicas;
  std::erase_if(takers, [&](const Member* worker) { return worker->disk != disk; });
  std::vector<cluster::LaneRange> before;
  for (const Member* worker : takers) {
    const cluster::LaneRange had =
        holders.empty() || is_among(worker, holders) ? worker->lanes : cluster::LaneRange();
    before.push_back(had.size() > 0
                         ? cluster::LaneRange{had.first - lanes.first, had.end - lanes.first}
                         : cluster::LaneRange());
  }
  const auto after = cluster::place_lanes(before, lanes.size());
  for (size_t i = 0; i < takers.size(); ++i) {
    takers[i]->lanes = {lanes.first + after[i].first, lanes.first + after[i].end};
    if (after[i].size() > 0) ranks_.push_back(takers[i]);
  }
  return !takers.empty();
}

// Where there are more workers than lanes, those that have the replica come first.
void Roster::share_lanes() {
  const Members& holders = outset_.standing.replicas;
  Members takers = workers_;
  // Lanes that have state stay with their holders, and so need all of those.
  if (job_.strategy.step.lane_field() != nullptr && !holders.empty()) {
    std::erase_if(takers, [&](const Member* each) { return !is_among(each, holders); });
    if (takers.size() < holders.size()) return;
  }
  std::ranges::stable_partition(takers,
                                [&](const Member* each) { return is_among(each, holders); });
  for (size_t disk = 0; disk < outset_.disks; ++disk) {
    const auto own =
        cluster::LaneRange::of_worker(disk, outset_.disks, outset_.standing.ledger.lanes.size());
    if (share_lanes(takers, disk, own)) continue;
    ranks_.clear();  // Which only a formation that saves can do without.
    break;
  }
  std::ranges::sort(ranks_, {}, [](const Member* worker) { return worker->lanes.first; });
}

// A worker keeps the stage that it holds. The others fill the pipelines in the order of their
// names.
void Roster::share_stages() {
  const Members& holders = outset_.standing.replicas;
  std::vector<Members> takers(stages_);
  for (size_t stage = 0; stage < stages_; ++stage) {
    takers[stage] = of_stage(holders, stage);
    std::erase_if(takers[stage], [&](const Member* each) { return !is_among(each, workers_); });
  }
  for (Member* worker : workers_) {
    worker->lanes = {};
    if (!is_among(worker, holders))
      std::ranges::min_element(takers, {}, &Members::size)->push_back(worker);
  }
  const size_t lanes = outset_.standing.ledger.lanes.size();
  const size_t count = std::min(lanes, std::ranges::min(takers, {}, &Members::size).size());
  for (size_t rank = 0; rank < count * stages_; ++rank) {
    ranks_.push_back(takers[rank % stages_][rank / stages_]);
    ranks_.back()->lanes = cluster::LaneRange::of_worker(rank / stages_, count, lanes);
  }
}

// Of some workers that hold a replica.
Members Roster::of_stage(const Members& workers, size_t stage) const {
  Members found = workers;
  std::erase_if(found, [&](const Member* each) {
    return stages_ > 1 && (!each->replica || each->replica->stage != stage);
  });
  return found;
}

std::optional<size_t> Roster::stage_of(const Member& member) const {
  if (!job_.strategy.step.pipelines || !is_among(&member, ranks_)) return std::nullopt;
  return position_of(&member, ranks_) % stages_;
}

void Roster::choose_root(size_t stage, bool is_final) {
  const Members holders = of_stage(outset_.standing.replicas, stage);
  Members ranks;
  for (size_t rank = stage; rank < ranks_.size(); rank += stages_) ranks.push_back(ranks_[rank]);
  if (!holders.empty()) {
    const auto level =
        std::ranges::find_if(ranks, [&](const Member* each) { return is_level(each); });
    roots_.push_back(level != ranks.end() ? *level : holders[0]);
  } else if (!ranks.empty() &&
             (job_.layout.has_any(Home::kWorkers) ||
              (servers_.empty() && outset_.standing.hosts.empty() && !ranks[0]->ready.serves))) {
    roots_.push_back(with_output(ranks, ranks[0]));
  } else {
    return;
  }
  Member* root = roots_.back();
  savers_.push_back(root->ready.lacks_output ? with_output(is_final ? holders : ranks, root)
                                             : root);
}

// A node that is leaving stays a host until every copy that is wanted has been made.
void Roster::share_shards(bool is_final) {
  if (!job_.layout.has_any(Home::kShards)) return;
  const Members& holders = outset_.standing.hosts;
  std::ranges::copy_if(servers_.empty() ? workers_ : servers_, std::back_inserter(hosts_),
                       [&](const Member* node) { return node->ready.serves && !is_final; });
  const size_t staying = hosts_.size();
  for (Member* holder : holders) {
    if (!is_among(holder, hosts_)) hosts_.push_back(holder);
  }
  if (hosts_.empty()) return;
  std::vector<table::ShardSet> held;
  std::vector<size_t> machines;
  std::map<std::string, size_t> numbers;
  for (const Member* host : hosts_) {
    held.push_back(is_among(host, holders) ? host->shards.value_or(cluster::Holding()).shards
                                           : table::ShardSet());
    machines.push_back(numbers.emplace(host->machine(), numbers.size()).first->second);
  }
  targets_ = held;
  if (staying > 0) {
    targets_.resize(staying);
    targets_ = cluster::place_shards(std::move(targets_), std::span(machines).first(staying),
                                     static_cast<size_t>(job_.cluster.replication_factor));
    const auto is_there = [](const auto& target, const auto& has) {
      return (target & ~has).none();
    };
    if (holders.empty() || std::equal(targets_.begin(), targets_.end(), held.begin(), is_there)) {
      hosts_.resize(staying);
      held = targets_;
    }
    targets_.resize(hosts_.size());
  }
  map_.emplace_back(std::move(held));
}

bool Roster::has_work_for(const Member& member) const {
  return is_among(&member, workers_) || is_among(&member, servers_) || is_among(&member, hosts_) ||
         is_among(&member, accelerators_) || is_among(&member, roots_) ||
         is_among(&member, savers_);
}

bool Roster::fits(const cluster::Membership& members) const {
  return active_numbers(members) == active_;
}

table::ShardSet Roster::shards(const Member& member) const {
  return is_among(&member, hosts_) ? map().shards_of(position_of(&member, hosts_))
                                   : table::ShardSet();
}

Members Roster::copiers() const {
  Members found;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if ((targets_[host] & ~map().shards_of(host)).any()) found.push_back(hosts_[host]);
  }
  return found;
}

bool Roster::has_ties() const {
  return ranks_.size() > 1 && job_.layout.has_any(Home::kWorkers);
}

// Each takes the least used of the GPUs that it may use. Those with no choice go first, and
// one that has opened a GPU has none.
void Roster::share_gpus() {
  std::vector<Member*> choosers;
  std::ranges::copy_if(ranks_, std::back_inserter(choosers), has_gpu);
  std::ranges::copy_if(accelerators_, std::back_inserter(choosers), has_gpu);
  std::ranges::stable_sort(choosers, {}, [](const Member* worker) {
    return worker->gpu ? 0 : worker->ready.gpus.size();
  });
  std::map<std::pair<std::string, std::string>, size_t> users;
  for (const Member* worker : choosers) {
    const std::vector<std::string>& gpus = worker->ready.gpus;
    const auto least = std::ranges::min_element(gpus, {}, [&](const std::string& gpu) {
      return users[{worker->machine(), gpu}];
    });
    gpu_of_[worker] = worker->gpu.value_or(static_cast<size_t>(least - gpus.begin()));
    shares_gpus_ |= ++users[{worker->machine(), gpus.at(gpu_of_[worker])}] > 1;
  }
}

void Roster::check_allreduce() const {
  job_.strategy.allreduce.check_ranks(pipelines());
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
  const auto crowd = crowds_.find(cores_of(member));
  return threads_of(member, crowd != crowds_.end() ? crowd->second : cluster::Size(),
                    job_.strategy.sync);
}

std::string Roster::describe_device(const Member& member) const {
  if (member.seat() != wire::Role::Worker) return "";
  const auto found = gpu_of_.find(&member);
  if (found == gpu_of_.end()) return "cpu";
  return fmt::format("{} at {}", member.ready.gpu_name, member.ready.gpus[found->second]);
}

std::vector<std::string> Roster::describe_devices() const {
  std::map<std::string, std::vector<std::string>> users;
  for (const Member* worker : accelerators_.empty() ? ranks_ : accelerators_) {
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
  std::vector<std::string> lines =
      describe_unused_strategies(job_, outset_.standing.ledger.lanes.size());
  const auto note = [&](bool applies, const std::string& what, const char* why) {
    if (applies) lines.push_back(fmt::format("unused: {}, as {}", what, why));
  };
  note(ranks_.size() < workers_.size(), counted(workers_.size() - ranks_.size(), "worker"),
       "there are fewer lanes than workers");
  note(job_.trainer.tf32 && !uses_gpus(), "trainer.tf32", "no worker has a GPU");
  note(job_.trainer.host_tables &&
           (!uses_gpus() || workers_.size() + servers_.size() > 1 || job_.strategy.elastic),
       "trainer.host_tables", "only a lone worker keeps tables on a GPU");
  note(std::cmp_greater(job_.cluster.replication_factor, std::max<size_t>(1, hosts_.size())),
       "part of cluster.replication_factor",
       hosts_.size() > 1 ? "fewer nodes hold shards"
                         : "one node holds all shards, and so there is no replica");
  note(job_.optimizer.learning_rate != optim::Optimizer().learning_rate &&
           std::ranges::all_of(job_.optimizers,
                               [](const auto& each) { return each.schedule.values.has_value(); }),
       "optimizer.learning_rate", "schedule.values sets every rate");
  const std::optional<std::string> change = job_.strategy.allreduce.first_change();
  note(change && (!has_ties() || pipelines() == 1), "strategy." + change.value_or(""),
       stages_ > 1 ? "one pipeline has no other to allreduce with"
                   : "one worker has nobody to allreduce with");
  note(job_.strategy.is_heter() && accelerators_.empty(), "strategy.mode: heter",
       "one process has no accelerator");
  note(job_.strategy.step.pipelines && stages_ == 1, "the cut into stages", "there is one");
  if (stages_ > 1 && job_.strategy.step.micro_batches == 1)
    lines.emplace_back(
        "with one micro-batch the stages wait for each other; raise strategy.pipeline_micro_batch");
  return lines;
}

wire::ServeT Roster::serve_task(size_t host) const {
  const Member& node = *hosts_[host];
  // Beside its lanes, a worker's shards get the share of the cores that a pserver's would.
  const bool yields = node.is_worker() && node.ready.threads == 0;
  wire::ServeT task;
  task.threads = static_cast<uint32_t>(
      yields ? server_threads(threads(node), 1, 1, job_.strategy.sync) : threads(node));
  task.shards = cluster::pack(map().shards_of(host));
  task.primaries = cluster::pack(map().primaries_of(host));
  const bool is_new =
      outset_.origin == wire::Origin::Kept && !is_among(&node, outset_.standing.hosts);
  task.origin = is_new ? wire::Origin::Start : outset_.origin;
  task.checkpoint = outset_.checkpoint;
  task.ledger = outset_.standing.ledger.pack();
  task.quorum = static_cast<uint32_t>(has_ties() ? pipelines() : 1);
  const bool may_copy = job_.strategy.elastic || job_.cluster.replication_factor > 1;
  for (size_t source = 0; source < hosts_.size(); ++source) {
    if (may_copy && source != host && outset_.is_first)
      task.peers.push_back(shards_endpoint(*hosts_[source]));
    const table::ShardSet wanted = targets_[host] & ~map().shards_of(host) & primaries(source);
    if (wanted.none()) continue;
    wire::SourceT& added = *task.sources.emplace_back(std::make_unique<wire::SourceT>());
    added.node = shards_endpoint(*hosts_[source]);
    added.shards = cluster::pack(wanted);
  }
  return task;
}

wire::CountT Roster::count_task(size_t rank, bool cuts_stages) const {
  const auto gpu = gpu_of_.find(ranks_[rank]);
  wire::CountT task;
  if (cuts_stages && rank == 0) {
    task.stages = static_cast<uint32_t>(stages_);
    task.lanes = static_cast<uint32_t>(outset_.standing.ledger.lanes.size());
    task.gpu = static_cast<uint32_t>(gpu != gpu_of_.end() ? gpu->second : 0);
  }
  if (!has_ties() || gpu == gpu_of_.end()) return task;
  const collective::StageLinks::Place place{
      rank, ranks_.size(), stages_, job_.strategy.allreduce.communicator_count(pipelines())};
  task.uses_nccl = true;
  task.shares_gpus = shares_gpus_;
  task.nccl_ids = static_cast<uint32_t>(rank == 0 ? place.communicators() : 0);
  return task;
}

wire::StartT Roster::start_task(size_t rank) const {
  const Member& worker =
      rank < ranks_.size() ? *ranks_[rank] : *accelerators_[rank - ranks_.size()];
  wire::StartT start;
  start.rank = static_cast<uint32_t>(rank);
  start.rank_count = static_cast<uint32_t>(ranks_.size());
  start.threads = static_cast<uint32_t>(threads(worker));
  start.first_lane = static_cast<uint32_t>(worker.lanes.first);
  start.end_lane = static_cast<uint32_t>(worker.lanes.end);
  if (gpu_of_.contains(&worker)) start.gpu = static_cast<uint32_t>(gpu_of_.at(&worker));
  if (!hosts_.empty()) start.shards = cluster::pack(map().held());
  for (const Member* host : hosts_) start.servers.push_back(shards_endpoint(*host));
  start.ledger = outset_.standing.ledger.pack();
  start.furthest = outset_.standing.furthest;
  start.sends_hints =
      std::ranges::any_of(hosts_, [](const Member* host) { return host->ready.spills; });
  start.origin = outset_.origin;
  start.checkpoint = outset_.checkpoint;
  start.accelerators = static_cast<uint32_t>(accelerators_.size());
  for (size_t number = 0; start.accelerators > 0 && number < ranks_.size(); ++number)
    start.ranks.push_back(endpoint(*ranks_[number], ranks_[number]->mesh));
  for (const Member* each : accelerators_) start.ranks.push_back(endpoint(*each, each->mesh));
  if (!has_ties()) return start;
  start.root = static_cast<uint32_t>(position_of(roots_[rank % stages_], ranks_) / stages_);
  for (size_t number = 0; number < ranks_.size(); ++number) {
    const Member& other = *ranks_[number];
    start.ranks.push_back(endpoint(other, other.mesh));
    start.shares |= number % stages_ == rank % stages_ && !is_level(&other);
    // A thread takes its lanes through every stage.
    if (number / stages_ == rank / stages_ && !uses_gpus())
      start.threads = std::min(start.threads, static_cast<uint32_t>(threads(other)));
  }
  return start;
}

}  // namespace flotilla::roles
