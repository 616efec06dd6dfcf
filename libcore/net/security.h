#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace flotilla::net {

class Certificates;

// What a process asks of its peers, and shows them.
struct Security {
  bool has_credentials() const { return !token.empty() || certificates != nullptr; }
  Security trusting(bool is_trusted) const { return {token, certificates, is_trusted}; }

  // HMAC-SHA256 of a text, keyed by the token.
  std::vector<uint8_t> sign(const std::string& text) const;
  // It opens the HTTP ports and nothing else, and does not give the token away.
  std::string http_password() const;

  std::string token;
  std::shared_ptr<Certificates> certificates;  // Null without TLS.
  bool trusted = false;  // Whether it may listen beyond loopback with neither.
};

// In a time that does not depend on where they differ.
bool is_same_secret(std::span<const std::byte> one, std::span<const std::byte> other);

std::string to_base64(std::string_view bytes);
// Empty if it is not base64.
std::string from_base64(std::string_view text);

}  // namespace flotilla::net
