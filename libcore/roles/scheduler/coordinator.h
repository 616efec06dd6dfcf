#pragma once

#include <map>
#include <optional>
#include <string>

#include "roles/scheduler/agenda.h"
#include "roles/scheduler/tuner.h"

namespace flotilla::roles {

// The scheduler's decisions, as a state machine with no sockets and no clock. It admits nodes,
// runs the agenda once enough are there, watches their health, and reaches a verdict. For a job
// that is open it has the cluster measured instead, or takes a program's declarations, and that is
// its end.
class Coordinator {
 public:
  struct Options {
    cluster::Size size{1, 1};
    std::string output;
    EarlierRun earlier;
    bool can_be_joined = true;  // One process cannot, so it never waits for a replacement.
    std::string output_mark;
  };

  Coordinator(const Job& job, Options options, Effects& effects, double now);

  // All do nothing once there is a verdict.
  void receive(net::ConnectionId from, const cluster::Message& message, double now);
  void closed(net::ConnectionId connection, const std::string& reason, double now);
  // `error` is empty unless the chore failed.
  void chore_done(const std::string& error, double now);
  // Call it many times a second. It keeps the deadlines.
  void tick(double now);
  // Concludes once a checkpoint has been taken.
  void stop(const Verdict& verdict, double now);
  // Stores the summary, and then tells every node to stop.
  void conclude(Verdict verdict);

  const std::optional<Verdict>& verdict() const { return verdict_; }
  // Null until the cluster has been measured.
  const Measures* measures() const { return measures_; }
  // Empty until a program has declared its parameters.
  const std::string& declared() const { return declared_; }
  void restart_nodes() { tell_all(cluster::message(wire::RestartT())); }
  // How many nodes of the cluster are not there, and so have not heard the verdict.
  size_t absent() const;
  Summary summary() const;
  wire::StatusT status(double now) const;

 private:
  template <class Action>
  void act(std::string node, double now, const Action& action);
  void settle(double now);
  void begin(double now);
  void hear_probed(cluster::Member& member, const cluster::Message& message);
  void admit(net::ConnectionId from, const wire::JoinT& join, double now);
  void hear(cluster::Member& member, const cluster::Message& message, double now);
  void take_beat(cluster::Member& member, const wire::BeatT& beat, double now);
  void take_ready(cluster::Member& member, const wire::ReadyT& ready, double now);
  void drain(cluster::Member& member, double now);
  void ask_to_drain(net::ConnectionId from, const std::string& name, double now);
  void lose(cluster::Member& member, const std::string& message, double now);
  void remove(cluster::Member& member, const Verdict& verdict, double now);
  void dismiss(cluster::Member& member, const Verdict& verdict, double now);
  void await_members(double now);
  void give_up(Verdict verdict);
  void tell_all(const cluster::Message& message);

  const Job& job_;
  const Options options_;
  Effects& effects_;
  cluster::Membership members_;
  std::unique_ptr<Agenda> agenda_;
  std::unique_ptr<Tuner> tuner_;
  uint64_t tunings_ = 0;
  int broken_probes_ = 0;
  const Measures* measures_ = nullptr;
  std::string declared_;
  std::optional<Verdict> verdict_;
  std::map<net::ConnectionId, Verdict> unready_;  // Why nodes could not get ready.
  std::optional<Verdict> stopping_;  // Until the job that was running has been taken back.

  double join_deadline_;
  double woke_at_;
  double echoed_at_;
  double reminded_at_;
  std::string last_missing_;
};

}  // namespace flotilla::roles
