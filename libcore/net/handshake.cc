#include "net/handshake.h"

#include <utility>

#include "base/hash.h"
#include "schemas/greeting_generated.h"

namespace flotilla::net {

Handshake::Handshake(Side side, std::string token, uint32_t version)
    : side_(side), security_{std::move(token)}, version_(version), own_nonce_(random_hex(16)) {}

std::vector<uint8_t> Handshake::proof_of(Side side) const {
  const bool is_caller = side_ == Side::kCaller;
  return security_.sign(fmt::format("{} {} {}", side == Side::kCaller ? "caller" : "listener",
                                    is_caller ? own_nonce_ : peer_nonce_,
                                    is_caller ? peer_nonce_ : own_nonce_));
}

std::vector<std::byte> Handshake::greeting(std::vector<uint8_t> proof) const {
  const Bytes header =
      packed(wire::GreetingT{.version = version_, .nonce = own_nonce_, .proof = std::move(proof)});
  return {header.begin(), header.end()};
}

std::vector<std::byte> Handshake::open() const {
  return greeting({});
}

std::optional<std::vector<std::byte>> Handshake::receive(std::span<const std::byte> header) {
  wire::GreetingT peer;
  verified<wire::Greeting>(header).UnPackTo(&peer);
  const bool is_caller = side_ == Side::kCaller;

  if (peer_nonce_.empty()) {
    peer_nonce_ = peer.nonce;
    if (peer.version != version_) {
      refusal_ = fmt::format(
          "speaks protocol version {}, not {}; install the same release of Flotilla on every host",
          peer.version, version_);
      return is_caller ? std::nullopt : std::optional(greeting({}));
    }
    if (peer_nonce_.size() != own_nonce_.size()) throw BadMessage("a greeting has no nonce");
    return greeting(is_caller ? proof_of(Side::kCaller) : std::vector<uint8_t>());
  }

  const std::vector<uint8_t> expected = proof_of(is_caller ? Side::kListener : Side::kCaller);
  succeeded_ =
      is_same_secret(std::as_bytes(std::span(peer.proof)), std::as_bytes(std::span(expected)));
  if (!succeeded_) {
    refusal_ = fmt::format(
        "has {}; give every daemon the same MS_CLUSTER_TOKEN",
        security_.token.empty() ? "a token, and this process has none" : "another token, or none");
  }
  if (is_caller) return std::nullopt;
  return greeting(succeeded_ ? proof_of(Side::kListener) : std::vector<uint8_t>());
}

}  // namespace flotilla::net
