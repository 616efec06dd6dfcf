#pragma once

#include <string>

namespace flotilla::net {

struct Interface {
  std::string name;  // Empty if none has the address.
  bool is_loopback = false;
};

// The network interface that has one of this host's addresses.
Interface interface_of(const std::string& address);

}  // namespace flotilla::net
