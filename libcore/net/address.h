#pragma once

#include <cstdint>
#include <string>

namespace flotilla::net {

// A host name or an IPv4 or IPv6 address, and a port. A host that starts with '@' names a local
// socket that has no port and no file, for roles that share a process.
struct Address {
  bool is_local_socket() const { return host.starts_with('@'); }
  std::string text() const {
    if (is_local_socket()) return "this process";
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }

  std::string host;
  uint16_t port = 0;
};

}  // namespace flotilla::net
