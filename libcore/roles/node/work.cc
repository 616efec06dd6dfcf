#include "roles/node/work.h"

#include "base/log.h"

namespace flotilla::roles {

net::Address Assignment::listen(net::Network& network, net::Receiver& receiver,
                                const char* suffix) {
  net::Address address{environment.bind_host.empty() ? local_host : environment.bind_host,
                       environment.node_ports.first};
  if (environment.scheduler.is_local_socket()) address.host = environment.scheduler.host + suffix;
  address = network.listen(address, receiver,
                           {environment.node_ports.last, "MS_NODE_PORT, or a range of them"});
  if (!address.is_local_socket() && formation <= 1) log::info("listening on {}", address.text());
  if (net::is_wildcard(address.host)) address.host = local_host;
  const net::Address inner = address;
  if (!environment.advertise_host.empty()) address.host = environment.advertise_host;
  if (environment.advertise_port)
    address.port = static_cast<uint16_t>(*environment.advertise_port + address.port -
                                         environment.node_ports.first);
  if (!address.is_local_socket()) inner_addresses[address.text()] = inner;
  return address;
}

void Assignment::fail(const std::exception& error, bool is_final) const {
  fail_in(is_final ? 0 : formation.load(), error);
}

void Assignment::fail_in(uint64_t own_formation, const std::exception& error) const {
  if (dynamic_cast<const Cancelled*>(&error) != nullptr) return;
  const Verdict verdict = Verdict::of(error);
  const auto* lost = dynamic_cast<const cluster::PeerLost*>(&error);
  tell(cluster::message(
      wire::FailureT{.formation = own_formation,
                     .is_damage = dynamic_cast<const checkpoint::Damaged*>(&error) != nullptr,
                     .outcome = verdict.outcome,
                     .message = verdict.message,
                     .culprit = lost != nullptr ? lost->name : ""}));
}

cluster::Peer Assignment::peer_of(const wire::EndpointT& node) const {
  const net::Address outer{node.host, node.port};
  const auto inner = inner_addresses.find(outer.text());
  return {node.name, inner != inner_addresses.end() ? inner->second : outer, node.number};
}

void report(const Counters& counters, wire::DoneT& done) {
  for (const auto& [name, value] : counters) {
    done.counters.push_back(
        std::make_unique<wire::CounterT>(wire::CounterT{.name = name, .value = value}));
  }
}

}  // namespace flotilla::roles
