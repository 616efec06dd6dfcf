#pragma once

#include <string>

namespace flotilla::net {

struct Interface {
  std::string name;  // Empty if none has the address.
  bool is_loopback = false;
};

// The network interface that has one of this host's addresses.
Interface interface_of(const std::string& address);

// An address of the interface with this name, IPv4 if it has one. Throws InputError, which lists
// the interfaces, if there is none.
std::string address_of_interface(const std::string& name);

}  // namespace flotilla::net
