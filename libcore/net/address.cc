#include "net/address.h"

#include "base/text.h"

namespace flotilla::net {

std::optional<Address> Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  const int64_t port = parse_integer(text.substr(colon + 1)).value_or(0);
  if (host.empty() ||
      host.find_first_of(is_ipv6 ? "/@[] \t#" : "/@[] \t#:") != std::string_view::npos ||
      printable(host) != host || port < 1 || port > UINT16_MAX) {
    return std::nullopt;
  }
  return Address{std::string(host), static_cast<uint16_t>(port)};
}

}  // namespace flotilla::net
