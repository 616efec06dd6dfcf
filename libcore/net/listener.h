#pragma once

#include "net/sockets.h"

// After the sockets, which include what Asio forgets to.
#include <boost/asio/basic_socket_acceptor.hpp>

#include <functional>

#include "net/security.h"

namespace flotilla::net {

// An open port. Every one that a daemon has comes through here.
class Listener {
 public:
  // Throws InputError rather than listen beyond loopback with no protection.
  Listener(asio::io_context& io, const Address& address, const Listening& how,
           const Security& security)
      : acceptor_(io), pause_(io) {
    ErrorCode error;
    for (Address tried = address; !acceptor_.is_open(); ++tried.port) {
      for (const Endpoint& endpoint : permitted(io, tried, how, security)) {
        error = bind(endpoint);
        if (!error || error == asio::error::address_in_use) break;
      }
      if (error == asio::error::address_in_use && tried.port >= how.last_port) {
        throw Error("cannot listen on {}: {} in use; stop what holds it, or choose another {}",
                    address.text(),
                    tried.port == address.port ? "the port is"
                                               : fmt::format("every port up to {} is", tried.port),
                    how.port_variable);
      }
      if (error && error != asio::error::address_in_use) {
        throw Error("cannot listen on {}: {}; if this host knows itself by another address, set {}",
                    tried.text(), error.message(), how.host_variable);
      }
    }
    address_ = address.is_local_socket() ? address : address_of(acceptor_.local_endpoint());
  }

  const Address& address() const { return address_; }

  // These two are for the thread that runs `io`.
  void accept(const std::function<void(Socket)>& admit) {
    acceptor_.async_accept([this, admit](ErrorCode error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) {
        admit(std::move(socket));
        return accept(admit);
      }
      // Most likely there are no descriptors left, and trying again at once would spin.
      pause_.expires_after(std::chrono::milliseconds(100));
      pause_.async_wait([this, admit](ErrorCode cancelled) {
        if (!cancelled) accept(admit);
      });
    });
  }
  void close() {
    acceptor_.close();
    pause_.cancel();
  }

 private:
  static std::vector<Endpoint> permitted(asio::io_context& io, const Address& address,
                                         const Listening& how, const Security& security) {
    std::vector<Endpoint> endpoints;
    try {
      endpoints = resolve(io, address);
    } catch (const Error& error) {
      throw Error("cannot listen on {}: {}", address.text(), error.what());
    }
    for (const Endpoint& endpoint : endpoints) {
      const auto tcp = as_tcp(endpoint);
      if (!tcp || tcp->address().is_loopback() || security.has_credentials() || security.trusted)
        continue;
      throw InputError(
          "refusing to listen on {}, which other hosts can reach, with no protection; give "
          "every daemon the same MS_CLUSTER_TOKEN or the MS_TLS_* files, or set {}",
          address.text(), how.trust_setting);
    }
    return endpoints;
  }

  ErrorCode bind(const Endpoint& endpoint) {
    ErrorCode error;
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(asio::socket_base::max_listen_connections, error);
    if (error) acceptor_.close();
    return error;
  }

  asio::basic_socket_acceptor<asio::generic::stream_protocol> acceptor_;
  asio::steady_timer pause_;
  Address address_;
};

}  // namespace flotilla::net
