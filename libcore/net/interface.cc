#include "net/interface.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::net {
namespace {

struct OwnAddress {
  Interface interface;
  std::string text;
};

// Those of IPv4 come first.
std::vector<OwnAddress> own_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  std::vector<OwnAddress> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      std::array<char, NI_MAXHOST> text{};
      if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == family &&
          ::getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                        NI_NUMERICHOST) == 0) {
        found.push_back({{entry->ifa_name, (entry->ifa_flags & IFF_LOOPBACK) != 0}, text.data()});
      }
    }
  }
  return found;
}

}  // namespace

Interface interface_of(const std::string& address) {
  for (const auto& [interface, text] : own_addresses()) {
    if (address == text || (interface.is_loopback && address.starts_with("127."))) return interface;
  }
  return {};
}

std::string address_of_interface(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [interface, text] : own_addresses()) {
    if (text.find('%') != std::string::npos) continue;  // It is of use on one link only.
    if (interface.name == name) return text;
    if (std::ranges::count(names, interface.name) == 0) names.push_back(interface.name);
  }
  throw InputError("this host has no interface {} with an address{}", quote(name),
                   suggest(name, names));
}

}  // namespace flotilla::net
