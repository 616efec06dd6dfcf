// What sets a pserver and a worker apart. The node that supervises them is the same.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/counters.h"
#include "base/pulse.h"
#include "base/queue.h"
#include "cluster/control.h"
#include "cluster/environment.h"
#include "cluster/peer.h"
#include "roles/job/job.h"
#include "roles/node/output_route.h"
#include "roles/run/verdict.h"
#include "train/gate.h"
#include "train/tally.h"

namespace flotilla::roles {

class Guest;

// What a node has learned by joining, and what its work shares with its heartbeats.
struct Assignment {
  // Listens where workers can reach this node, and returns the address that they should use. In one
  // process, `suffix` tells its sockets apart.
  net::Address listen(net::Network& network, net::Receiver& receiver, const char* suffix);
  // This node calls itself where it listens, since NAT may not lead back to it.
  cluster::Peer peer_of(const wire::EndpointT& node) const;
  net::Security security() const {
    return environment.security.trusting(job.cluster.trust_network);
  }
  // Tells the scheduler, from any thread. If `is_final`, no later formation can mend it.
  void fail(const std::exception& error, bool is_final = false) const;
  // For a thread that may outlast its formation.
  void fail_in(uint64_t own_formation, const std::exception& error) const;
  // Only those that are given accelerators hand their layers over.
  bool is_heter() const {
    return job.strategy.is_heter() && !environment.scheduler.is_local_socket();
  }
  std::string formation_id() const { return cluster::formation_id(job_id, formation); }

  Job job;
  std::string job_id;
  cluster::Environment environment;
  std::string local_host;  // This host's address on the way to the scheduler.
  OutputRoute output;
  std::function<void(cluster::Message)> tell;  // The scheduler, if it is there. From any thread.
  std::atomic<uint64_t> formation{0};          // The one whose tasks are being performed.
  std::atomic<bool> hosts_shards{false};
  std::atomic<bool> levels{false};  // As the last Train has it, which may extend an earlier one.
  Pulse pulse;
  train::Tally tally;
  train::Gate gate;
  std::map<std::string, net::Address> inner_addresses;  // By what others call them.
  std::shared_ptr<Guest> guest;                         // Null in a daemon.
  Queue<wire::MetT> answers{SIZE_MAX};                  // To its meetings.
};

// One thread makes it and calls it. After an exception it gets no task until the next Halt.
class Work {
 public:
  virtual ~Work() = default;
  virtual wire::ReadyT prepare() = 0;
  virtual wire::DoneT perform(const cluster::Message& task) = 0;
};

// A program within which a worker runs. The node's threads call it.
class Guest {
 public:
  virtual ~Guest() = default;
  virtual void welcome(const wire::WelcomeT& welcome) = 0;
  virtual std::unique_ptr<Work> make_work(Assignment& assignment) = 0;
  // Throws if the node is to leave.
  virtual void check() const = 0;
  virtual void end(const Verdict& verdict) = 0;
};

void report(const Counters& counters, wire::DoneT& done);

std::unique_ptr<Work> make_server_work(Assignment& assignment);
std::unique_ptr<Work> make_worker_work(Assignment& assignment);
std::unique_ptr<Work> make_accelerator_work(Assignment& assignment);
// For any node, while the job is open.
std::unique_ptr<Work> make_probe_work(Assignment& assignment, wire::Role role);

}  // namespace flotilla::roles
