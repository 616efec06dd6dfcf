#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "cluster/control.h"
#include "cluster/options.h"
#include "cluster/placement.h"
#include "data/ledger.h"
#include "net/address.h"

namespace flotilla::cluster {

// As `wire::Holding`.
struct Holding {
  static std::optional<Holding> of(const wire::HoldingT* sent);

  uint64_t formation = 0;
  table::ShardSet shards;
  data::Ledger ledger;
  bool is_staged = false;
  LaneRange lanes;
  std::vector<uint32_t> staging;
  size_t stage = 0;
};

struct Member {
  // None leave those that it has.
  void take_tables(const std::vector<std::unique_ptr<wire::TableStatusT>>& figures);
  // "worker-1 (pid 4242 on host-a)"
  std::string describe() const;
  bool is_worker() const { return join.role == wire::Role::Worker; }
  // An accelerator takes one of the workers' places.
  wire::Role seat() const {
    return join.role == wire::Role::Accelerator ? wire::Role::Worker : join.role;
  }
  const std::string& machine() const { return join.machine.empty() ? join.host : join.machine; }
  // Whether it may be given lanes and shards.
  bool is_active() const { return is_ready && !spare && !is_leaving; }

  net::ConnectionId connection = 0;
  wire::JoinT join;
  std::string name;
  int number = 0;  // As `Pulse::Wait` has it.
  bool spare = true;
  bool is_leaving = false;
  bool is_ready = false;
  wire::ReadyT ready;
  std::vector<net::ConnectionId> askers;  // Those who wait for it to leave.

  double heard_at = 0;
  double advanced_at = 0;  // When its pulse last rose, or it last had nothing to do.
  uint64_t pulse = 0;
  size_t tasks = 0;  // That it has been given and has not done.
  bool busy = false;
  int waiting_for = -1;
  wire::ProgressT progress;
  wire::LoadT load;
  std::vector<wire::TableStatusT> tables;  // Of the shards of which it is the primary.

  // What it last said of itself.
  std::optional<Holding> shards;
  std::optional<Holding> replica;
  net::Address mesh;
  std::optional<size_t> gpu;
  size_t disk = 0;  // Which set of files it has, if data is local.
  // What it was last given.
  LaneRange lanes;
  bool has_counts = false;
};

struct Size {
  size_t of(wire::Role role) const { return role == wire::Role::Server ? servers : workers; }

  size_t workers = 0;
  size_t servers = 0;
};

// The scheduler's view of who is in the cluster and who is well. Times are passed in, in seconds.
class Membership {
 public:
  struct Stuck {
    Member* member;
    std::string message;
  };

  // Nodes beyond `most` are spares.
  Membership(Size wanted, Size most, ClusterOptions options)
      : wanted_(wanted), most_(most), options_(std::move(options)) {}

  // The member whose place this node takes: itself before its connection broke, or one that had its
  // identity and has fallen silent.
  Member* find_predecessor(const wire::JoinT& join, double now);
  // It is a spare until it is promoted. Throws InputError for an identity in use.
  Member& add(net::ConnectionId connection, wire::JoinT join, double now);
  void remove(const Member& member);
  // Gives the free places to spares, and returns those.
  std::vector<Member*> promote();
  // From here on, neither workers nor accelerators take all the places; or each kind only its own.
  void keep_both_kinds() { accelerators_ = {1, most_.workers - 1}; }
  void fix_accelerators(size_t count) { accelerators_ = {count, count}; }
  Member* find(net::ConnectionId connection);
  Member* find(const std::string& name);

  std::list<Member>& all() { return members_; }
  const std::list<Member>& all() const { return members_; }
  // By name.
  std::vector<Member*> active(wire::Role role);

  const Size& wanted() const { return wanted_; }
  // Who has yet to join or to get ready for a cluster of this size, in words. Empty if nobody has.
  std::string missing(Size size) const;
  // The others of its role that are not leaving, spares included. None if those of its own kind
  // could not fill their places.
  size_t fellows(const Member& member) const;
  size_t vacancies(wire::Role role, Size size) const;

  // After the scheduler itself was away, it starts every clock anew, and for a moment keeps places
  // for the nodes that come back.
  void forgive(double now);
  bool is_patient() const { return patient_until_.has_value(); }
  // Whether a node that was lost, and may still hold state, could be about to come back.
  bool awaits_returns(double now) const;
  void note_loss(double now);
  void tick(double now);

  static void beat(Member& member, const wire::BeatT& beat, double now);
  Member* find_silent(double now);
  std::optional<Stuck> find_stuck(double now);
  // A node that has been silent or at a standstill for a few heartbeats, in words. Empty if none
  // has.
  std::string describe_laggard(double now) const;
  // In lockstep it is the one that waits least, and otherwise the worker whose lanes advance least.
  // Empty if there are not two to compare.
  std::string find_slowest(bool in_lockstep) const;

 private:
  bool has_place_for(const Member& spare) const;
  void await_returns(double seconds, double now);

  Size wanted_;
  Size most_;
  ClusterOptions options_;
  std::list<Member> members_;
  std::optional<std::pair<size_t, size_t>> accelerators_;  // The least and the most.
  int next_number_ = 0;
  std::optional<double> patient_until_;
  double returns_until_ = 0;
};

const char* role_name(wire::Role role);

}  // namespace flotilla::cluster
