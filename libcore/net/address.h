#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace flotilla::net {

// A host name or an IPv4 or IPv6 address, and a port. A host that starts with '@' names a local
// socket that has no port and no file, for roles that share a process.
struct Address {
  // Unset unless it is as `text` writes it.
  static std::optional<Address> parse(std::string_view text);

  bool is_local_socket() const { return host.starts_with('@'); }
  std::string text() const {
    if (is_local_socket()) return "this process";
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }

  std::string host;
  uint16_t port = 0;
};

// How a listener chooses its port, and the variables that its errors name.
struct Listening {
  uint16_t last_port = 0;  // It takes the first that is free, up to this one.
  const char* port_variable = "MS_SCHED_PORT";
  const char* host_variable = "MS_BIND_HOST";
  const char* trust_setting = "cluster.trust_network: true";
};

}  // namespace flotilla::net
