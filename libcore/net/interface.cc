#include "net/interface.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <memory>

namespace flotilla::net {

Interface interface_of(const std::string& address) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (entry->ifa_addr == nullptr ||
        ::getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) != 0) {
      continue;
    }
    const bool is_loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0;
    if (address == text.data() || (is_loopback && address.starts_with("127."))) {
      return {entry->ifa_name, is_loopback};
    }
  }
  return {};
}

}  // namespace flotilla::net
