#pragma once

#include <memory>
#include <string>

#include "net/address.h"
#include "net/message.h"
#include "net/security.h"

namespace flotilla::net {

// Framed, authenticated connections, served by one thread of its own. Any other thread may call
// it. Receivers must last until it has been shut down.
class Network {
 public:
  enum class Traffic { kControl, kTensors };  // It names the thread, for profiles.

  explicit Network(Security security = {}, Traffic traffic = Traffic::kControl);
  ~Network();

  // Later connections to other hosts close once those have not answered for so long. A host
  // answers even for a process that is busy.
  void set_link_timeout(double seconds);

  // Returns the address that it bound, with the port chosen if that was 0. Throws InputError
  // rather than go beyond loopback with no protection.
  Address listen(const Address& address, Receiver& receiver, const Listening& how = {});

  // Throws InputError if one end refuses the other, and Error for what may pass. The
  // error's text says only what happened, for the caller to say to whom.
  ConnectionId connect(const Address& address, Receiver& receiver, double timeout_seconds);

  // This host's address on a connection. Empty if it has closed.
  std::string local_host(ConnectionId connection);

  // Neither waits, and both do nothing if the connection has closed.
  void send(ConnectionId to, Outgoing message);
  void close(ConnectionId connection);

  // Gives queued messages a moment to leave, and closes everything. After this no receiver is
  // called and no payload is touched.
  void shut_down();

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

// Whether an address stands for all of a host's addresses.
bool is_wildcard(const std::string& host);

}  // namespace flotilla::net
