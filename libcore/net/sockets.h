// Asio's sockets, for the few files that own some.
#pragma once

// Asio 1.74 uses std::exchange without including it.
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>

#include <cstring>
#include <optional>
#include <vector>

#include "base/error.h"
#include "net/address.h"

namespace flotilla::net {

namespace asio = boost::asio;
using Socket = asio::generic::stream_protocol::socket;
using Endpoint = asio::generic::stream_protocol::endpoint;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

inline std::chrono::microseconds as_duration(double seconds) {
  return std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6));
}

inline std::optional<Tcp::endpoint> as_tcp(const Endpoint& endpoint) {
  Tcp::endpoint tcp;
  const int family = endpoint.protocol().family();
  if (family != AF_INET && family != AF_INET6) return std::nullopt;
  std::memcpy(tcp.data(), endpoint.data(), endpoint.size());
  return tcp;
}

inline Address address_of(const Endpoint& endpoint) {
  const auto tcp = as_tcp(endpoint);
  return tcp ? Address{tcp->address().to_string(), tcp->port()} : Address{"@"};
}

// A name is looked up anew each time, as its host may have come back at another address.
inline std::vector<Endpoint> resolve(asio::io_context& io, const Address& address) {
  if (address.is_local_socket()) {
    return {asio::local::stream_protocol::endpoint('\0' + address.host.substr(1))};
  }
  ErrorCode error;
  const auto found = Tcp::resolver(io).resolve(address.host, std::to_string(address.port),
                                               Tcp::resolver::numeric_service, error);
  if (error) throw Error("the name does not resolve: {}", error.message());
  std::vector<Endpoint> endpoints;
  for (const auto& entry : found) endpoints.emplace_back(entry.endpoint());
  return endpoints;
}

}  // namespace flotilla::net
