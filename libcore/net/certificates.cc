#include "net/certificates.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <utility>

#include "base/error.h"
#include "base/host.h"

namespace flotilla::net {
namespace {

constexpr size_t kMaxPemBytes = 4 << 20;
constexpr long kMaxChainBytes = 32 << 10;

std::string find_flaw(SSL_CTX* context) {
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> check(X509_STORE_CTX_new(),
                                                                              X509_STORE_CTX_free);
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, &chain);
  X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                      SSL_CTX_get0_certificate(context), chain);
  if (X509_verify_cert(check.get()) == 1) return "";
  return X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()));
}

double find_expiry(SSL_CTX* context) {
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(SSL_CTX_get0_certificate(context)));
  return wall_seconds() + 86400.0 * days + seconds;
}

}  // namespace

Certificates::Certificates(Files files) : files_(std::move(files)), loaded_(load()) {}

Certificates::Loaded Certificates::load() const {
  const std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) throw Error("OpenSSL cannot make a TLS context");
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(
      context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  // A resumed session would outlive the certificates that opened it.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_max_cert_list(context, kMaxChainBytes);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });

  const auto use = [&](const char* suffix, const Path& file, const char* wanted, const auto& take) {
    try {
      read_file(file, kMaxPemBytes);  // Its errors are clearer than OpenSSL's.
      if (take(file.c_str()) == 1) return;
      ERR_clear_error();
      throw InputError("{} does not hold {}", file.string(), wanted);
    } catch (const Error& error) {
      throw InputError("{}_{}_FILE: {}", files_.prefix, suffix, error.what());
    }
  };
  if (files_.authority.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else {
    use("CA", files_.authority, "a certificate in PEM format",
        [&](const char* name) { return SSL_CTX_load_verify_locations(context, name, nullptr); });
  }
  if (files_.certificate.empty()) return {owner};
  use("CERT", files_.certificate, "a certificate in PEM format",
      [&](const char* name) { return SSL_CTX_use_certificate_chain_file(context, name); });
  use("KEY", files_.key, "that certificate's key, in PEM format and with no passphrase",
      [&](const char* name) {
        return SSL_CTX_use_PrivateKey_file(context, name, SSL_FILETYPE_PEM) == 1
                   ? SSL_CTX_check_private_key(context)
                   : 0;
      });
  return {owner, find_flaw(context), find_expiry(context)};
}

void Certificates::reload() {
  Loaded fresh = load();
  if (!fresh.flaw.empty())
    throw InputError("{} would be refused: {}", files_.certificate.string(), fresh.flaw);
  const std::lock_guard lock(mutex_);
  loaded_ = std::move(fresh);
}

Certificates::Loaded Certificates::current() const {
  const std::lock_guard lock(mutex_);
  return loaded_;
}

}  // namespace flotilla::net
