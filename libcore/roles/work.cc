#include "roles/work.h"

#include "base/log.h"

namespace flotilla::roles {

net::Address Assignment::listen(net::Network& network, net::Receiver& receiver,
                                const char* suffix) const {
  net::Address address{environment.bind_host.empty() ? local_host : environment.bind_host};
  if (environment.scheduler.is_local_socket()) address.host = environment.scheduler.host + suffix;
  address = network.listen(address, receiver);
  if (!address.is_local_socket() && formation <= 1) log::info("listening on {}", address.text());
  if (net::is_wildcard(address.host)) address.host = local_host;
  if (!environment.advertise_host.empty()) address.host = environment.advertise_host;
  return address;
}

void Assignment::check_output() const {
  if (!output.is_held_by(job_id)) {
    throw InputError(
        "the scheduler's output folder is not at {} on this host; share it with the nodes that "
        "hold parameters, and give them its path with --output",
        output.folder.string());
  }
  const Path probe = output.folder / (".probe-" + random_hex(8));
  File::create(probe);
  std::filesystem::remove(probe);
}

void Assignment::fail(const std::exception& error, bool is_final) const {
  if (dynamic_cast<const Cancelled*>(&error) != nullptr) return;
  const Verdict verdict = Verdict::of(error);
  const auto* lost = dynamic_cast<const cluster::PeerLost*>(&error);
  tell(cluster::message(
      wire::FailureT{.formation = is_final ? 0 : formation.load(),
                     .is_damage = dynamic_cast<const checkpoint::Damaged*>(&error) != nullptr,
                     .outcome = verdict.outcome,
                     .message = verdict.message,
                     .culprit = lost != nullptr ? lost->name : ""}));
}

cluster::Peer peer_of(const wire::EndpointT& node) {
  return {node.name, {node.host, node.port}, node.number};
}

void report(const Counters& counters, wire::DoneT& done) {
  for (const auto& [name, value] : counters) {
    done.counters.push_back(
        std::make_unique<wire::CounterT>(wire::CounterT{.name = name, .value = value}));
  }
}

}  // namespace flotilla::roles
