// What sets a pserver and a worker apart. The node that supervises them is the same.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/counters.h"
#include "base/pulse.h"
#include "cluster/control.h"
#include "cluster/environment.h"
#include "net/network.h"
#include "roles/job.h"
#include "roles/output_folder.h"
#include "train/tally.h"

namespace flotilla::roles {

// What a node has learned by joining, and what its work shares with its heartbeats.
struct Assignment {
  // Listens where workers can reach this node, and returns the address that they should use. In one
  // process, `suffix` tells its sockets apart.
  net::Address listen(net::Network& network, net::Receiver& receiver, const char* suffix) const;
  // Throws InputError unless this node can write its part of the model.
  void check_output() const;

  Job job;
  std::string job_id;
  cluster::Environment environment;
  std::string local_host;  // This host's address on the way to the scheduler.
  OutputPaths output;
  std::function<void(const std::exception&)> fail;  // Ends the job, from any thread.
  Pulse pulse;
  train::Tally tally;
};

// One thread makes it and calls it. An exception ends the job.
class Work {
 public:
  virtual ~Work() = default;
  virtual wire::ReadyT prepare() = 0;
  virtual wire::DoneT perform(const cluster::Message& task) = 0;
  // Spends a moment on what it does between tasks. False if there is no such thing.
  virtual bool serve() { return false; }
};

void report(const Counters& counters, wire::DoneT& done);

std::unique_ptr<Work> make_server_work(Assignment& assignment);
std::unique_ptr<Work> make_worker_work(Assignment& assignment);

}  // namespace flotilla::roles
