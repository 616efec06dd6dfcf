// Another node, as a worker reaches it.
#pragma once

#include <string>

#include "base/pulse.h"
#include "net/network.h"

namespace flotilla::cluster {

struct Peer {
  std::string name;
  net::Address address;
  int number = 0;  // As `Pulse::Wait` has it.
};

// A peer cannot be reached, or has gone.
class PeerLost : public Error {
 public:
  PeerLost(const Peer& peer, const std::string& what, const std::string& why)
      : Error("{} {} at {}: {}", what, peer.name, peer.address.text(), why), name(peer.name) {}
  std::string name;
};

// Tries for `seconds`, and then throws PeerLost.
net::ConnectionId dial(net::Network& network, const Peer& peer, net::Receiver& receiver,
                       double seconds, Pulse& pulse);

}  // namespace flotilla::cluster
