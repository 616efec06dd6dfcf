#pragma once

#include "cluster/control.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/run/verdict.h"

namespace flotilla::roles {

// Who has yet to hear the verdict.
struct Audience {
  size_t absent = 0;
  std::string job_id;
};

// The scheduler's port.
class Switchboard {
 public:
  Switchboard(const net::Address& address, net::Security security);
  ~Switchboard();

  const net::Address& address() const { return address_; }
  // Any thread may call these two.
  void send(net::ConnectionId to, cluster::Message message) {
    network_.send(to, cluster::encode(std::move(message)));
  }
  void close(net::ConnectionId connection) { network_.close(connection); }

  // Waits a moment for one message or closed connection. Junk closes its connection.
  template <class OnMessage, class OnClosed>
  void poll(double seconds, const OnMessage& on_message, const OnClosed& on_closed) {
    const auto letter = mailbox_.letters().pop_within(seconds);
    if (!letter) return;
    if (letter->closed) return on_closed(letter->from, *letter->closed);
    try {
      on_message(letter->from, cluster::decode(letter->header->span()));
    } catch (const net::BadMessage& error) {
      close(letter->from);
      on_closed(letter->from, error.what());
    }
  }

  // Tells the verdict to nodes that come late, so that they do not wait out their time. The nodes
  // of a job that this scheduler never took back go on waiting for one that does.
  void announce(const Verdict& verdict, Audience audience);

 private:
  net::Mailbox mailbox_{cluster::kMaxControlBytes, 0};
  net::Network network_;
  net::Address address_;
};

}  // namespace flotilla::roles
