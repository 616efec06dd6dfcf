#include "net/tunnel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <cstring>

namespace flotilla::net {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

const char* fix_for(bool is_out_of_date) {
  return is_out_of_date ? "renew it, or correct the clocks"
                        : "both ends need certificates from an authority that the other believes";
}

// Why the peer broke the handshake off. Null if that is not for a certificate.
const char* complaint_of(int alert) {
  switch (alert) {
    case SSL_AD_CERTIFICATE_EXPIRED:
      return "it has expired";
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_DECRYPT_ERROR:
      return "it is from another authority";
    case SSL_AD_CERTIFICATE_REQUIRED:
      return "there is none";
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
      return "it is not for both servers and clients";
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
      return "it is not valid there";
    default:
      return nullptr;
  }
}

}  // namespace

// How OpenSSL reaches a tunnel's input and output.
struct Tunnel::Transport {
  static BIO* make(Tunnel& tunnel) {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "tunnel");
      BIO_meth_set_read_ex(made, read);
      BIO_meth_set_write_ex(made, write);
      BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
        return command == BIO_CTRL_FLUSH ? 1 : 0;
      });
      return made;
    }();
    BIO* bio = BIO_new(method);
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, &tunnel);
    BIO_set_init(bio, 1);
    return bio;
  }

  static int read(BIO* bio, char* into, size_t room, size_t* count) {
    Bytes& input = static_cast<Tunnel*>(BIO_get_data(bio))->input_;
    BIO_clear_retry_flags(bio);
    *count = std::min(room, input.size());
    if (*count == 0) {
      BIO_set_retry_read(bio);
      return 0;
    }
    std::memcpy(into, input.data(), *count);
    input = input.subspan(*count);
    return 1;
  }

  static int write(BIO* bio, const char* from, size_t size, size_t* count) {
    std::vector<std::byte>& output = static_cast<Tunnel*>(BIO_get_data(bio))->output_;
    const Bytes bytes = std::as_bytes(std::span(from, size));
    output.insert(output.end(), bytes.data(), bytes.data() + size);
    *count = size;
    return 1;
  }
};

bool Tunnel::recognises(Bytes start) {
  return start.size() >= 2 && start[1] == std::byte{SSL3_VERSION_MAJOR} &&
         (start[0] == std::byte{SSL3_RT_HANDSHAKE} || start[0] == std::byte{SSL3_RT_ALERT});
}

Tunnel::Tunnel(const Certificates& certificates, const Options& options)
    : bytes_per_key_(options.bytes_per_key), ssl_(SSL_new(certificates.context().get()), SSL_free) {
  SSL* ssl = ssl_.get();
  if (ssl == nullptr) throw std::bad_alloc();
  BIO* bio = Transport::make(*this);
  SSL_set_bio(ssl, bio, bio);
  SSL_set_verify(ssl,
                 SSL_VERIFY_PEER | (options.admits_anonymous ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT),
                 nullptr);
  options.is_caller ? SSL_set_connect_state(ssl) : SSL_set_accept_state(ssl);
  const char* host = options.peer_host.c_str();
  if (*host != '\0' && X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) != 1) {
    SSL_set1_host(ssl, host);
    SSL_set_tlsext_host_name(ssl, host);
  }
}

void Tunnel::check(int result) const {
  const int kind = SSL_get_error(ssl_.get(), result);
  if (kind == SSL_ERROR_WANT_READ) return;
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (kind == SSL_ERROR_ZERO_RETURN) throw Error("the connection closed");
  if (const long flaw = SSL_get_verify_result(ssl_.get()); flaw != X509_V_OK) {
    throw Refusal("has a certificate that is refused: {}; {}", X509_verify_cert_error_string(flaw),
                  flaw == X509_V_ERR_HOSTNAME_MISMATCH || flaw == X509_V_ERR_IP_ADDRESS_MISMATCH
                      ? "call it by a name that its certificate has"
                      : fix_for(flaw == X509_V_ERR_CERT_HAS_EXPIRED ||
                                flaw == X509_V_ERR_CERT_NOT_YET_VALID));
  }
  const int reason = ERR_GET_REASON(error);
  if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
    throw Refusal("has no certificate; {}", fix_for(false));
  const int alert = reason - SSL_AD_REASON_OFFSET;
  if (const char* complaint = complaint_of(alert)) {
    throw Refusal("refuses this process's certificate, as {}; {}", complaint,
                  fix_for(alert == SSL_AD_CERTIFICATE_EXPIRED));
  }
  const char* words = ERR_reason_error_string(error);
  throw Error("TLS failed: {}", words != nullptr ? words : "no reason is known");
}

void Tunnel::feed(Bytes arrived) {
  const std::lock_guard lock(mutex_);
  input_ = arrived;
}

bool Tunnel::shake() {
  const std::lock_guard lock(mutex_);
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1) check(result);
  return result == 1;
}

size_t Tunnel::read(std::span<std::byte> into) {
  const std::lock_guard lock(mutex_);
  ERR_clear_error();
  size_t done = 0;
  for (size_t count = 0; done < into.size(); done += count) {
    if (SSL_read_ex(ssl_.get(), into.data() + done, into.size() - done, &count) == 1) continue;
    // What came before the peer's goodbye is still to be delivered.
    if (done == 0 || SSL_get_error(ssl_.get(), 0) != SSL_ERROR_ZERO_RETURN) check(0);
    break;
  }
  return done;
}

bool Tunnel::knows_peer() const {
  return SSL_get0_peer_certificate(ssl_.get()) != nullptr;
}

// After a failure nothing more is sent, so that the peer cannot take a gap for a whole stream.
void Tunnel::encrypt(Bytes bytes) {
  if (bytes.empty() || is_broken_) return;
  bytes_with_key_ += bytes.size();
  if (bytes_with_key_ > bytes_per_key_ &&
      SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    bytes_with_key_ = 0;
  }
  size_t count = 0;
  if (SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count) != 1) {
    ERR_clear_error();
    is_broken_ = true;
  }
}

void Tunnel::write(Bytes bytes) {
  const std::lock_guard lock(mutex_);
  const auto gather = [&](size_t count) {
    gathered_.insert(gathered_.end(), bytes.data(), bytes.data() + count);
    bytes = bytes.subspan(count);
  };
  if (!gathered_.empty()) gather(std::min(bytes.size(), kRecordBytes - gathered_.size()));
  if (gathered_.size() == kRecordBytes) {
    encrypt(gathered_);
    gathered_.clear();
  }
  const size_t whole = bytes.size() / kRecordBytes * kRecordBytes;
  encrypt(bytes.first(whole));
  bytes = bytes.subspan(whole);
  gather(bytes.size());
}

bool Tunnel::drain(const std::function<size_t(Bytes)>& send) {
  const std::lock_guard lock(mutex_);
  encrypt(gathered_);
  gathered_.clear();
  if (sent_ < output_.size()) sent_ += send(Bytes(output_).subspan(sent_));
  if (sent_ < output_.size()) return false;
  output_.clear();
  sent_ = 0;
  return true;
}

std::string Tunnel::take_output() {
  std::string output;
  drain([&](Bytes bytes) {
    output.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return bytes.size();
  });
  return output;
}

}  // namespace flotilla::net
