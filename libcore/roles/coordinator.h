#pragma once

#include <optional>
#include <string>

#include "roles/agenda.h"
#include "roles/progress.h"
#include "roles/verdict.h"

namespace flotilla::roles {

// The scheduler's decisions, as a state machine with no sockets and no clock. It admits nodes,
// runs the agenda once all are there, watches their health, and reaches a verdict.
class Coordinator {
 public:
  struct Options {
    size_t workers = 1;
    size_t servers = 1;
    std::string job_id;
    std::string output;
    EarlierRun earlier;
  };

  Coordinator(const Job& job, Options options, Effects& effects, double now);

  // Call none of these once there is a verdict.
  void receive(net::ConnectionId from, const cluster::Message& message, double now);
  void closed(net::ConnectionId connection, const std::string& reason);
  void committed(double now);
  // Call it many times a second. It keeps the deadlines.
  void tick(double now);
  // Stores the summary, and then tells every node to stop.
  void conclude(Verdict verdict);

  const std::optional<Verdict>& verdict() const { return verdict_; }
  // How many nodes of the cluster have not joined, and so have not heard the verdict.
  size_t absent() const;
  Summary summary() const;
  wire::StatusT status(double now) const;

 private:
  template <class Action>
  void blaming(std::string node, const Action& action);
  void admit(net::ConnectionId from, const wire::JoinT& join, double now);
  void welcome(const cluster::Member& member);
  void hear(cluster::Member& member, const cluster::Message& message, double now);
  void take_progress(cluster::Member& member, const wire::ProgressT* progress, double now);
  void lose(cluster::Member& member, const std::string& reason);
  void await_members(double now);
  std::string state() const;

  const Job& job_;
  const Options options_;
  Effects& effects_;
  cluster::Membership members_;
  std::optional<Agenda> agenda_;
  ProgressMeter meter_;
  std::optional<Verdict> verdict_;

  double join_deadline_;
  double ticked_at_;
  double echoed_at_;
  double reminded_at_;
  std::string last_missing_;
};

}  // namespace flotilla::roles
