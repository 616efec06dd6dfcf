#include "net/security.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>

#include "base/error.h"

namespace flotilla::net {

std::vector<uint8_t> Security::sign(const std::string& text) const {
  std::vector<uint8_t> code(32);
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(), code.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256");
  }
  return code;
}

std::string Security::http_password() const {
  std::string password;
  for (const uint8_t byte : sign("http")) password += fmt::format("{:02x}", byte);
  return password;
}

bool is_same_secret(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::string to_base64(std::string_view bytes) {
  std::string text(4 * (bytes.size() / 3 + 1) + 1, '\0');
  text.resize(static_cast<size_t>(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()),
                                                  reinterpret_cast<const uint8_t*>(bytes.data()),
                                                  static_cast<int>(bytes.size()))));
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int count =
      EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                      reinterpret_cast<const uint8_t*>(text.data()), static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  bytes.resize(static_cast<size_t>(std::max(0, count - padding)));
  return bytes;
}

}  // namespace flotilla::net
