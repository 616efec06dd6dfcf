#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/file.h"

struct ssl_ctx_st;

namespace flotilla::net {

// This process's certificate and key, and the authorities that it believes. Any thread may use it.
class Certificates {
 public:
  // Each is a PEM file. Errors name it as `<prefix>_CA_FILE`, `_CERT_FILE` or `_KEY_FILE`.
  struct Files {
    std::string prefix;
    Path authority;    // Empty: those of the system.
    Path certificate;  // Both are empty for a caller that shows none.
    Path key;
  };

  // Throws InputError.
  explicit Certificates(Files files);

  // Later connections use the files as they are now. It throws InputError, and changes nothing, if
  // they have a `flaw`.
  void reload();
  // Why a peer with the same authority would refuse the certificate. Empty if it would not.
  std::string flaw() const { return current().flaw; }
  // In seconds since 1970.
  double expiry() const { return current().expiry; }
  std::shared_ptr<ssl_ctx_st> context() const { return current().context; }

 private:
  struct Loaded {
    std::shared_ptr<ssl_ctx_st> context;
    std::string flaw;
    double expiry = 0;
  };

  Loaded load() const;
  Loaded current() const;

  const Files files_;
  mutable std::mutex mutex_;
  Loaded loaded_;
};

}  // namespace flotilla::net
