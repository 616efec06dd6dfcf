#pragma once

#include "cluster/election.h"
#include "roles/job.h"
#include "roles/verdict.h"
#include "watch/monitor.h"

namespace flotilla::roles {

// A scheduler that has etcd, while it does not lead.
class Candidate {
 public:
  Candidate(const Job& job, const cluster::Environment& environment, watch::Monitor& monitor);

  // Stands by until it leads, or until the job has ended, which the outcome's verdict then says.
  // Throws if etcd stays away, if the job there is another, if it could not listen, or at a signal.
  cluster::Election::Outcome await_lead();
  cluster::Election& election() { return election_; }

  // Where it is to listen, and then where nodes are to call.
  net::Address own_address() const;
  void publish(net::Address bound);

  void store_verdict(const Verdict& verdict);
  static Verdict parse_verdict(const std::string& text);

 private:
  void check_same_job(const cluster::Election::Outcome& outcome);
  void choose_host();
  void pause(const std::string& state);

  const Job& job_;
  const cluster::Environment& environment_;
  watch::Monitor& monitor_;
  cluster::Election election_;
  std::string host_;  // Empty until etcd has answered.
  std::string state_;
  std::optional<double> differs_since_;
};

}  // namespace flotilla::roles
