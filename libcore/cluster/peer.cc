#include "cluster/peer.h"

#include <thread>

#include "base/host.h"

namespace flotilla::cluster {

net::ConnectionId dial(net::Network& network, const Peer& peer, net::Receiver& receiver,
                       double seconds, Pulse& pulse) {
  const double deadline = monotonic_seconds() + seconds;
  while (true) {
    pulse.beat();
    try {
      return network.connect(peer.address, receiver, seconds);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      if (monotonic_seconds() > deadline) {
        throw PeerLost(
            peer, "cannot reach",
            fmt::format("{}; let that port through firewalls (MS_NODE_PORT fixes it), and if that "
                        "host is known by another address, set MS_ADVERTISE_HOST on it",
                        error.what()));
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace flotilla::cluster
