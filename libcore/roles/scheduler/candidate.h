#pragma once

#include "cluster/election.h"
#include "roles/job/job.h"
#include "roles/run/verdict.h"
#include "watch/monitor.h"

namespace flotilla::roles {

// A scheduler that has etcd, while it does not lead.
class Candidate {
 public:
  Candidate(const Job& job, std::string output, const cluster::Environment& environment,
            watch::Monitor& monitor);

  // Stands by until it leads, or until the job has ended, which the outcome's verdict then says.
  // Throws if etcd stays away, or at a signal. It also throws now, and not when it is needed, if it
  // could not take over.
  cluster::Election::Outcome await_lead();
  cluster::Election& election() { return election_; }

  // Where it is to listen, and then where nodes are to call.
  net::Address own_address() const;
  void publish(net::Address bound);

  void store_verdict(const Verdict& verdict);
  static Verdict parse_verdict(const std::string& text);

 private:
  // Unset if it is to go on waiting.
  std::optional<cluster::Election::Outcome> try_for_lead();
  bool defers_to_another_job(const cluster::Election::Outcome& outcome);
  void check_against_leader(const cluster::Election::Outcome& outcome);
  void choose_host();
  void pause(const std::string& state);

  const Job& job_;
  const std::string output_;
  const cluster::Environment& environment_;
  watch::Monitor& monitor_;
  cluster::Election election_;
  std::string host_;  // Empty until etcd has answered.
  std::string state_;
  bool has_met_leader_ = false;
  std::optional<double> differs_since_;
};

}  // namespace flotilla::roles
