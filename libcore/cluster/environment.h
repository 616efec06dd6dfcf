// The MS_* variables, by which a daemon finds its cluster.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "net/address.h"

namespace flotilla::cluster {

inline constexpr size_t kMaxWorkers = 4096;

enum class Daemon { kScheduler, kServer, kWorker };

struct Environment {
  net::Address scheduler;
  size_t workers = 0;
  size_t servers = 0;
  std::string token;
  std::string node_id;
  std::string bind_host;       // Empty: the address by which the scheduler is reached.
  std::string advertise_host;  // Empty: the bound one.
};

// Reads variables. Every function throws an InputError that names the variable and the fix.
class Variables {
 public:
  using Lookup = std::function<const char*(const char* name)>;

  Variables();  // The process's own.
  explicit Variables(Lookup lookup);

  // Without the quotes, spaces and line end that environment files leave. Empty is unset.
  std::optional<std::string> get(const char* name) const;

  // Whether any of the five variables that make a cluster is set.
  bool describe_cluster() const;
  Environment environment(Daemon daemon) const;
  net::Address scheduler() const;
  uint16_t scheduler_port() const;
  std::string token() const;

 private:
  std::string require(const char* name, const char* meaning) const;
  size_t number(const char* name, const char* meaning, size_t least, size_t most) const;
  std::string host(const char* name) const;

  Lookup lookup_;
};

}  // namespace flotilla::cluster
