#include "roles/trainer.h"

#include "base/log.h"
#include "net/interface.h"
#include "roles/model_parts.h"

namespace flotilla::roles {
namespace {

std::vector<cluster::Peer> peers_of(const std::vector<std::unique_ptr<wire::EndpointT>>& nodes) {
  std::vector<cluster::Peer> peers;
  peers.reserve(nodes.size());
  for (const auto& node : nodes)
    peers.push_back({node->name, {node->host, node->port}, node->number});
  return peers;
}

}  // namespace

bool keeps_all_on_gpu(const Assignment& own, const WorkerDevice& device) {
  return !device.gpus().empty() && own.environment.workers == 1 && own.environment.servers == 0 &&
         !own.job.trainer.host_tables;
}

void configure_nccl(const Assignment& own, bool shares_gpus) {
  const std::string& bound = own.environment.bind_host;
  const net::Interface interface =
      net::interface_of(bound.empty() || net::is_wildcard(bound) ? own.local_host : bound);
  if (!interface.is_loopback && !own.job.cluster.trust_network) {
    throw InputError(
        "NCCL would listen on {}, and its traffic cannot be authenticated; if that network is "
        "safe, set cluster.trust_network: true",
        own.local_host);
  }
  backend::set_nccl_defaults(interface.name, interface.is_loopback, shares_gpus);
}

Trainer::Trainer(Assignment& own, const WorkerDevice& device, collective::Mesh* mesh,
                 const wire::StartT& start)
    : own_(own),
      job_(own.job),
      rank_(start.rank),
      part_(start.servers.size()),
      layout_(job_.layout),
      device_(device.open(start.gpu)),
      workplace_{.graph = *job_.graph,
                 .layout = layout_,
                 .device = *device_,
                 .pulse = own.pulse,
                 .tally = own.tally,
                 .lanes = start.lanes,
                 .own_lanes = {start.first_lane, start.end_lane},
                 .threads = start.threads,
                 .synchronous = job_.strategy.sync,
                 .on_fault = own.fail} {
  if (keeps_all_on_gpu(own, device)) {
    for (Parameter& parameter : layout_.parameters) parameter.home = Home::kWorkers;
  }
  if (layout_.has_any(Home::kShards)) connect_to_shards(start);
  if (layout_.has_any(Home::kWorkers)) make_replica(device, start);
  if (replica_ && start.ranks.size() > 1) join_ranks(device, mesh, start);
  workplace_.client = client_.get();
  workplace_.replica = replica_.get();
  workplace_.reducer = reducer_.get();
}

void Trainer::connect_to_shards(const wire::StartT& start) {
  client_ = std::make_unique<ps::Client>(
      layout_,
      ps::Client::Options{.servers = peers_of(start.servers),
                          .shards = {start.servers.size(), start.server_of_shard},
                          .job_id = own_.job_id,
                          .token = own_.environment.token,
                          .connect_seconds = job_.cluster.silence_limit()},
      own_.pulse);
}

// Weights pass through a store on their way from and to files.
table::Store Trainer::make_store() const {
  return {layout_,
          {.seed = static_cast<uint64_t>(job_.trainer.seed), .home = Home::kWorkers},
          backend::cpu_device()};
}

void Trainer::make_replica(const WorkerDevice& device, const wire::StartT& start) {
  train::Replica::Options options{
      job_.optimizers, start.ranks.size() > 1 && !job_.strategy.allreduce.updates_after_backward};
  if (layout_.has_tables(Home::kWorkers)) {
    std::vector<size_t> state_sizes;
    state_sizes.reserve(job_.optimizers.size());
    for (const optim::Optimizer& each : job_.optimizers) state_sizes.push_back(each.state_size());
    options.tables = device.plugin().make_tables(*device_, layout_, state_sizes,
                                                 static_cast<uint64_t>(job_.trainer.seed));
  }
  replica_ = std::make_unique<train::Replica>(layout_, *device_, std::move(options));
  if (rank_ != 0) return;
  own_.check_output();
  table::Store store = make_store();
  load_part(own_, store, start.trained);
  replica_->read_from(store, own_.pulse);
}

void Trainer::join_ranks(const WorkerDevice& device, collective::Mesh* mesh,
                         const wire::StartT& start) {
  backend::Fabric* fabric = mesh;
  if (mesh != nullptr) {
    mesh->set_ranks(peers_of(start.ranks), rank_, start.lanes);
  } else {
    log::info("joining the other workers through NCCL, as rank {} of {}", rank_,
              start.ranks.size());
    nccl_ = device.plugin().make_nccl(
        *device_, {rank_, start.nccl_ids, job_.cluster.node_timeout, job_.cluster.join_timeout},
        own_.pulse);
    fabric = nccl_.get();
  }
  reducer_ = std::make_unique<collective::Reducer>(layout_, job_.strategy.allreduce, *fabric,
                                                   *device_, rank_, start.ranks.size(), own_.pulse);
  reducer_->broadcast(replica_->weights());
}

std::unique_ptr<wire::SavedPartT> Trainer::save() {
  if (!replica_ || rank_ != 0) return nullptr;
  table::Store store = make_store();
  replica_->write_to(store, own_.pulse);
  return save_part(own_, store, part_);
}

Counters Trainer::counters() const {
  Counters counters;
  if (client_) client_->count(counters);
  if (reducer_) reducer_->count(counters);
  if (replica_) replica_->count(counters);
  return counters;
}

}  // namespace flotilla::roles
