#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "net/address.h"
#include "net/security.h"

namespace flotilla::cluster {

// The keys under one prefix of an etcd cluster, through the JSON gateway of its version 3. Any
// thread may use it. A call tries the members in turn for so many seconds, and then throws Error.
class Etcd {
 public:
  struct Endpoint {
    net::Address address;
    bool is_https = false;
  };
  struct Options {
    std::vector<Endpoint> endpoints;
    std::string prefix;
    std::shared_ptr<net::Certificates> certificates;
  };
  struct Entry {
    std::string value;
    int64_t revision = 0;  // Of its last change.
  };
  struct Contents {
    std::optional<Entry> find(const std::string& key) const;

    int64_t revision = 0;
    std::map<std::string, Entry> entries;
  };
  struct Change {
    std::string key;
    std::optional<std::string> value;  // Unset removes the key.
    int64_t lease = 0;
  };

  // Of MS_ETCD_ENDPOINTS. Throws InputError.
  static std::vector<Endpoint> parse_endpoints(const std::string& list);

  explicit Etcd(Options options) : options_(std::move(options)) {}
  const Options& options() const { return options_; }
  // This host's address on the way to the member that last answered.
  std::string local_host() const;

  Contents read(double seconds);
  // Makes all the changes, if `key` has this value or, for none, is not there. False if it has not.
  bool change_if(const std::string& key, const std::optional<std::string>& value,
                 const std::vector<Change>& changes, double seconds);

  int64_t grant(int64_t lease_seconds, double seconds);
  // False if the lease has run out.
  bool renew(int64_t lease, double seconds);
  void revoke(int64_t lease, double seconds);

 private:
  std::string post(const char* path, const std::string& body, double seconds);
  std::string encoded(const std::string& key) const;

  const Options options_;
  std::atomic<size_t> favourite_{0};
  mutable std::mutex mutex_;
  std::string local_host_;
};

}  // namespace flotilla::cluster
