#include "roles/scheduler/tuner.h"

#include <algorithm>

#include "roles/scheduler/roster.h"

namespace flotilla::roles {

using cluster::Member;

Tuner::Tuner(const Job& job, const EarlierRun& earlier, cluster::Membership& members,
             Effects& effects, uint64_t attempt, double now)
    : job_(job),
      members_(members),
      effects_(effects),
      attempt_(attempt),
      workers_(members.active(wire::Role::Worker)),
      servers_(members.active(wire::Role::Server)),
      computers_(members.active(wire::Role::Accelerator)) {
  measures_.workers = workers_.size();
  measures_.accelerators = computers_.size();
  measures_.servers = servers_.size();
  measures_.lanes = earlier.lanes.value_or(Roster::choose_lanes(job, members));
  measures_.has_trained = earlier.trained || !earlier.checkpoints.empty();
  workers_.insert(workers_.end(), computers_.begin(), computers_.end());
  if (computers_.empty()) computers_ = workers_;
  survey_nodes();
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    wire::ProbeT probe;
    const auto add = [&](const Member& peer) {
      probe.peers.push_back(
          std::make_unique<wire::EndpointT>(wire::EndpointT{.name = peer.name,
                                                            .host = peer.ready.host,
                                                            .port = peer.ready.port,
                                                            .number = peer.number}));
    };
    if (workers_.size() > 1) add(*workers_[(rank + 1) % workers_.size()]);
    for (size_t server = rank % std::max<size_t>(1, servers_.size()); server < servers_.size();
         server += workers_.size())
      add(*servers_[server]);
    workers_[rank]->tasks = 0;
    assign(*workers_[rank], cluster::message(wire::HaltT{.formation = attempt}), now);
    assign(*workers_[rank], cluster::message(std::move(probe)), now);
  }
}

void Tuner::survey_nodes() {
  constexpr size_t kMostRows = 256;  // More cost the same for each.
  const Member& first = *workers_[0];
  const auto shares_cores = [&](const Member& each) {
    return !each.is_active() ||
           (each.machine() == first.machine() && each.join.cores == first.join.cores &&
            each.join.quota_id == first.join.quota_id);
  };
  if (std::ranges::all_of(members_.all(), shares_cores))
    measures_.shared_cores =
        first.join.quota_cores > 0 ? first.join.quota_cores : first.join.cores.size();
  measures_.on_gpus = !computers_[0]->ready.gpus.empty();
  measures_.threads = SIZE_MAX;
  for (const Member* each : computers_) {
    measures_.threads = std::min(measures_.threads, Roster::computing_threads(*each, workers_));
    measures_.worker_memory = std::min<double>(measures_.worker_memory, each->ready.memory_bytes);
    if (each->ready.gpu_memory_bytes > 0)
      measures_.gpu_memory = std::min<double>(measures_.gpu_memory, each->ready.gpu_memory_bytes);
  }
  for (const Member* each : servers_)
    measures_.server_memory = std::min<double>(measures_.server_memory, each->ready.memory_bytes);
  rows_ = job_.trainer.lane_batch(measures_.lanes) / job_.trainer.merged_batches;
  if (!measures_.on_gpus) rows_ = std::min(rows_, kMostRows);
}

void Tuner::assign(Member& member, cluster::Message task, double now) {
  if (member.tasks++ == 0) member.advanced_at = now;
  effects_.send(member.connection, std::move(task));
}

const wire::FailureT* Tuner::hear(Member& member, const cluster::Message& message) {
  const wire::DoneT* done = message.AsDone();
  if (done != nullptr && done->formation == attempt_ && member.tasks > 0) {
    --member.tasks;
    if (done->findings) take(*done->findings);
  }
  const wire::FailureT* failure = message.AsFailure();
  return failure != nullptr && failure->formation == attempt_ ? failure : nullptr;
}

void Tuner::take(const wire::FindingsT& found) {
  for (size_t i = 0; i < std::min(found.round_trip_seconds.size(), found.bytes_per_second.size());
       ++i) {
    Measures::Link& link =
        i == 0 && workers_.size() > 1 ? measures_.among_workers : measures_.to_servers;
    link = {std::max(link.round_trip, found.round_trip_seconds[i]),
            std::min(link.bytes_per_second, found.bytes_per_second[i])};
  }
  const auto keep_slowest = [&](const std::vector<double>& theirs, std::vector<double>& ours) {
    if (theirs.size() != job_.graph->nodes().size()) return;
    ours.resize(theirs.size());
    for (size_t node = 0; node < ours.size(); ++node)
      ours[node] = std::max(ours[node], theirs[node] / static_cast<double>(rows_));
  };
  keep_slowest(found.node_seconds, measures_.node_seconds);
  keep_slowest(found.bf16_seconds, measures_.bf16_seconds);
  for (size_t t = 0; t < std::min(found.ids_in_batch.size(), found.ids_in_all.size()); ++t)
    measures_.tables.push_back({found.ids_in_batch[t], found.ids_in_all[t]});
  if (found.memory_bytes_per_second > 0)
    measures_.memory_bytes_per_second =
        std::min(measures_.memory_bytes_per_second, found.memory_bytes_per_second);
}

// Workers of one host take its GPUs in turn.
const Measures* Tuner::advance(double now) {
  if (std::ranges::any_of(workers_, [](const Member* each) { return each->tasks > 0; }))
    return nullptr;
  if (std::exchange(has_timed_links_, true)) return &measures_;
  for (size_t rank = 0; rank < computers_.size(); ++rank) {
    const size_t gpus = std::max<size_t>(1, computers_[rank]->ready.gpus.size());
    wire::ProbeT probe;
    probe.rows = static_cast<uint32_t>(rows_);
    probe.gpu = static_cast<uint32_t>(rank % gpus);
    probe.tries_bf16 = job_.strategy.may_change("precision");
    assign(*computers_[rank], cluster::message(std::move(probe)), now);
  }
  if (job_.layout.tables.empty() || job_.data.stream || job_.data.local) return nullptr;
  wire::ProbeT census;
  census.lanes = static_cast<uint32_t>(measures_.lanes);
  assign(*workers_[0], cluster::message(std::move(census)), now);
  return nullptr;
}

}  // namespace flotilla::roles
