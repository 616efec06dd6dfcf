// What a daemon's variables tell it. Every function throws InputError as `Variables` does.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cluster/etcd.h"
#include "cluster/variables.h"
#include "net/address.h"
#include "net/security.h"

namespace flotilla::cluster {

inline constexpr size_t kMaxWorkers = 4096;

enum class Daemon { kScheduler, kServer, kWorker };

// How a process finds the scheduler, and calls it.
struct Contact {
  static Contact read(const Variables& variables);
  // Asks etcd, if that is where it is. Throws Error for what may pass.
  net::Address find(double seconds) const;
  // "at head:8118"
  std::string describe() const;

  net::Address scheduler;  // With etcd only a scheduler uses it, and either part may be missing.
  net::Security security;
  std::shared_ptr<Etcd> etcd;  // Null if there is none.
  std::optional<double> answer_seconds;
};

// How a daemon is watched.
struct Watching {
  static Watching read(const Variables& variables);

  std::optional<Ports> http_ports;
  std::string http_host;
  net::Security security;
  std::string notify_socket;  // Both are systemd's.
  double watchdog_seconds = 0;
};

struct Environment : Contact {
  static Environment read(const Variables& variables, Daemon daemon);

  size_t workers = 0;
  size_t servers = 0;
  std::string node_id;
  std::string bind_host;       // Empty: the address by which the scheduler is reached.
  std::string advertise_host;  // Empty: the bound one.
  Ports node_ports;
  std::optional<uint16_t> advertise_port;                  // What the first of those is known as.
  std::optional<double> return_seconds;                    // For a lost scheduler to come back.
  std::optional<std::pair<double, double>> retry_seconds;  // The least and most between two calls.
  Watching watching;
  bool is_accelerator = false;
};

// Whether any of the variables that make a cluster is set.
bool describes_cluster(const Variables& variables);
uint16_t read_scheduler_port(const Variables& variables);
net::Security read_security(const Variables& variables);

// The keys of a job that MindSpore's variables set, as for `--set`. A node with no job of its own
// takes all but its own wait from the scheduler.
std::vector<std::string> read_job_settings(const Variables& variables, bool has_job);

}  // namespace flotilla::cluster
