#include "roles/node/ties.h"

#include <bit>

#include "collective/reducer.h"
#include "ps/server.h"

namespace flotilla::roles {
namespace {

uint64_t most_parcel_bytes(const Job& job) {
  // A rank's lanes make at most two subtrees of each size.
  const uint64_t most_terms = 2 * std::bit_width(train::kMaxLanes);
  const uint64_t stats = job.trainer.watch.stat_width();
  uint64_t floats =
      most_terms * (job.layout.dense_size + 16 + stats * collective::Reducer::kWordDigits);
  if (!job.strategy.step.pipelines && !job.strategy.is_heter()) return floats * sizeof(float);
  uint64_t width = job.graph->signature().heads.size() + 2;  // Labels, a weight and a seed.
  for (const graph::Node& node : job.graph->nodes()) width += node.shape.width;
  floats += width * job.trainer.lane_batch(1);
  return floats * sizeof(float) + train::kMaxLanes * (2 + stats) * sizeof(uint64_t) +
         ps::max_norm_bytes(job.layout);
}

}  // namespace

std::vector<cluster::Peer> peers_of(const Assignment& own,
                                    const std::vector<std::unique_ptr<wire::EndpointT>>& nodes) {
  std::vector<cluster::Peer> peers;
  peers.reserve(nodes.size());
  for (const auto& node : nodes) peers.push_back(own.peer_of(*node));
  return peers;
}

std::unique_ptr<ps::Client> connect_to_shards(Assignment& own, const Layout& layout,
                                              const wire::StartT& start,
                                              const optim::Horizon& horizon,
                                              const table::Calendar& calendar) {
  const Job& job = own.job;
  std::vector<size_t> state_sizes(job.optimizers.size());
  std::ranges::transform(job.optimizers, state_sizes.begin(), &optim::Optimizer::state_size);
  return std::make_unique<ps::Client>(
      layout,
      ps::Client::Options{.servers = peers_of(own, start.servers),
                          .shards = cluster::ShardMap(cluster::unpack_sets(start.shards)),
                          .formation_id = own.formation_id(),
                          .security = own.security(),
                          .connect_seconds = job.cluster.silence_limit(),
                          .horizon = horizon,
                          .state_sizes = state_sizes,
                          .splits = job.strategy.exchange.splits,
                          .calendar = calendar,
                          .sends_hints = start.sends_hints},
      own.pulse);
}

// A node that joins again is halted twice, and the scheduler may take either answer.
void MeshPort::open(wire::DoneT& done) {
  if (std::exchange(formation_, own_.formation) != own_.formation) {
    mesh_.reset();
    failure_ = nullptr;
    const collective::Mesh::Options options{own_.formation_id(), own_.security(),
                                            own_.job.cluster.silence_limit(),
                                            most_parcel_bytes(own_.job)};
    try {
      mesh_ = std::make_unique<collective::Mesh>(
          options, own_.pulse, [&](net::Network& network, net::Receiver& receiver) {
            address_ = own_.listen(network, receiver, "-mesh");
          });
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }
  done.mesh_host = address_.host;
  done.mesh_port = address_.port;
}

collective::Mesh* MeshPort::mesh() const {
  if (failure_) std::rethrow_exception(failure_);
  return mesh_.get();
}

}  // namespace flotilla::roles
