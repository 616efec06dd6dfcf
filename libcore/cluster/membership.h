#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "cluster/control.h"
#include "cluster/options.h"

namespace flotilla::cluster {

struct Member {
  // "worker-1 (pid 4242 on host-a)"
  std::string describe() const;

  net::ConnectionId connection = 0;
  wire::JoinT join;
  std::string name;
  bool spare = false;
  bool is_ready = false;
  wire::ReadyT ready;

  double heard_at = 0;
  double advanced_at = 0;  // When its pulse last rose, or it last had nothing to do.
  uint64_t pulse = 0;
  size_t tasks = 0;  // That it has been given and has not done.
  bool busy = false;
  int waiting_for = -1;
  wire::ProgressT progress;
};

// Why a job must end, and whom to name.
struct Fault {
  std::string node;
  std::string message;
};

// The scheduler's view of who is in the cluster and who is well. Times are passed in, in seconds.
class Membership {
 public:
  Membership(size_t workers, size_t servers, ClusterOptions options)
      : workers_(workers), servers_(servers), options_(options) {}

  // A node beyond the wanted number becomes a spare. Throws InputError for an identity in use.
  Member& add(net::ConnectionId connection, wire::JoinT join, double now);
  // Returns the spare that takes the node's place, if there is one.
  Member* remove(net::ConnectionId connection);
  Member* find(net::ConnectionId connection);

  std::list<Member>& all() { return members_; }
  const std::list<Member>& all() const { return members_; }
  // The nodes of a role that are not spares, by rank.
  std::vector<Member*> active(wire::Role role);

  // Who has yet to join or to get ready, in words. Empty when the job can start.
  std::string missing() const;
  size_t vacancies(wire::Role role) const;

  static void beat(Member& member, const wire::BeatT& beat, double now);
  // Starts every clock anew, after the scheduler itself was suspended.
  void forgive(double now);
  Member* find_silent(double now);
  std::optional<Fault> find_stuck(double now);

 private:
  bool has_name(const std::string& name) const;

  size_t workers_;
  size_t servers_;
  ClusterOptions options_;
  std::list<Member> members_;
};

const char* role_name(wire::Role role);

}  // namespace flotilla::cluster
