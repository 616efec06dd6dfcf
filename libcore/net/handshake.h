#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "net/message.h"
#include "net/security.h"

namespace flotilla::net {

inline constexpr uint32_t kProtocolVersion = 7;
inline constexpr size_t kMaxGreetingBytes = 512;

// One side of a connection's opening, in which both prove that they know the token without sending
// it. The caller proves first, so a stranger who calls gets nothing on which to test guesses.
class Handshake {
 public:
  enum class Side { kCaller, kListener };

  Handshake(Side side, std::string token, uint32_t version = kProtocolVersion);

  // The caller's first message.
  std::vector<std::byte> open() const;
  // Takes the peer's message and returns the answer, if there is one. Throws BadMessage.
  std::optional<std::vector<std::byte>> receive(std::span<const std::byte> header);

  bool succeeded() const { return succeeded_; }
  // Why the two cannot work together, said of the peer. Empty while they can.
  const std::string& refusal() const { return refusal_; }

 private:
  std::vector<uint8_t> proof_of(Side side) const;
  std::vector<std::byte> greeting(std::vector<uint8_t> proof) const;

  Side side_;
  Security security_;
  uint32_t version_;
  std::string own_nonce_;
  std::string peer_nonce_;
  bool succeeded_ = false;
  std::string refusal_;
};

}  // namespace flotilla::net
