#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "net/certificates.h"

struct ssl_st;

namespace flotilla::net {

// The two ends cannot work together as they are set up. The text is said of the peer, after "it".
class Refusal : public Error {
 public:
  using Error::Error;
};

// One end of a TLS 1.3 connection, with no socket. One thread may feed and read it while another
// writes. Its functions throw Refusal or Error, after which `drain` has the peer's explanation.
class Tunnel {
 public:
  using Bytes = std::span<const std::byte>;
  struct Options {
    bool is_caller = false;
    bool admits_anonymous = false;  // A caller need show no certificate.
    std::string peer_host;          // If set, its certificate must name this.
    // Far below what one AES-GCM key may safely encrypt.
    uint64_t bytes_per_key = uint64_t{64} << 30;
  };

  // Whether these are the first bytes of a TLS connection.
  static bool recognises(Bytes start);

  Tunnel(const Certificates& certificates, const Options& options);
  Tunnel(const Tunnel&) = delete;

  // What has arrived. It must last until `shake` or `read` has asked for more.
  void feed(Bytes arrived);
  // True once the handshake is over.
  bool shake();
  // Returns less than fits only if it needs more to be fed.
  size_t read(std::span<std::byte> into);
  bool knows_peer() const;

  // Small writes are gathered into one record, until `drain`.
  void write(Bytes bytes);
  // Hands over what is to be sent. `send` returns how much it took. True if nothing is left.
  bool drain(const std::function<size_t(Bytes)>& send);
  // All of that, for a caller that sends it later.
  std::string take_output();

 private:
  struct Transport;

  void encrypt(Bytes bytes);
  // Returns if OpenSSL only needs more input.
  void check(int result) const;

  const uint64_t bytes_per_key_;
  std::mutex mutex_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  Bytes input_;
  std::vector<std::byte> gathered_;
  std::vector<std::byte> output_;
  size_t sent_ = 0;
  uint64_t bytes_with_key_ = 0;
  bool is_broken_ = false;
};

}  // namespace flotilla::net
