// A whole cluster in one thread. The scheduler's and the pservers' state machines, the stores and
// the placement are the real ones. Workers, disks and the daemons' main loops are models.
#pragma once

#include <deque>
#include <memory>

#include "network.h"
#include "ps/keeper.h"
#include "roles/scheduler/coordinator.h"

namespace flotilla::simulator {

class World;

// The output folder.
struct Disk {
  struct Part {
    std::vector<std::vector<std::byte>> pieces;
    uint64_t replica = 0;
  };
  struct Checkpoint {
    checkpoint::Manifest manifest;
    std::vector<Part> parts;
    bool is_damaged = false;
  };

  std::optional<roles::Journal> journal;
  roles::Summary summary;
  std::map<std::string, std::map<size_t, Part>> unfinished;
  std::map<std::string, Checkpoint> checkpoints;
  std::optional<checkpoint::StoredLedger> model;
  bool is_full = false;
};

// What pservers and workers share: joining, heartbeats, and tasks in order.
class Node : public Process {
 public:
  Node(World& world, wire::Role role, uint16_t port);

  void hear(ConnectionId from, const cluster::Message& message);
  void closed(ConnectionId connection) override;
  void ask_to_leave() { tell(wire::DrainT()); }
  wire::Role role() const { return join_.role; }

 protected:
  template <class Body>
  void tell(Body body) {
    send(cluster::message(std::move(body)));
  }
  const std::string& job_id() const { return join_.job_id; }
  // Ends the task in hand.
  void finish(wire::DoneT done = {});
  void lose(const wire::EndpointT& peer);
  // Null, and reported, if it is damaged.
  const Disk::Checkpoint* open(const std::string& name);
  void store(const wire::SnapshotT& task, Disk::Part part);

  virtual void perform(const cluster::Message& task) = 0;
  virtual void lose_link(ConnectionId connection) = 0;
  virtual void tick() {}

  World& world_;
  Network& network_;
  const uint16_t port_;
  uint64_t formation_ = 0;
  wire::ProgressT progress_;
  uint64_t until_ = 0;  // The gate.
  uint64_t reach_ = 0;

 private:
  void send(cluster::Message message);
  void take(const cluster::Message& task);
  void beat();
  void lose_scheduler();

  wire::JoinT join_;
  ConnectionId line_ = 0;
  double heard_at_ = 0;
  double woke_at_ = 0;
  uint64_t beats_ = 0;
  std::deque<cluster::Message> tasks_;  // The first is in hand.
  bool is_training_ = false;
};

// What travels between a worker and a pserver, or between pservers.
class DataPort {
 public:
  virtual ~DataPort() = default;
  virtual void receive(ConnectionId from, net::Bytes header, net::Bytes payload) = 0;

 protected:
  static void post(Network& network, ConnectionId to, Process& from, const net::Outgoing& message);
};

std::unique_ptr<Node> make_server(World& world, uint16_t port);
std::unique_ptr<Node> make_worker(World& world, uint16_t port);

class Scheduler final : public Process, roles::Effects {
 public:
  explicit Scheduler(World& world);

  void closed(ConnectionId connection) override;
  void hear(ConnectionId from, const cluster::Message& message);
  void stop();

 private:
  void tick();
  void chore(Network::Action action);

  void send(ConnectionId to, cluster::Message message) override;
  void close(ConnectionId connection) override;
  void note(const std::string& line) override;
  void warn(const std::string& line) override { note("warning: " + line); }
  void store_job(size_t /*lanes*/) override {}
  void store_summary(const roles::Summary& summary) override;
  void store_journal(const roles::Journal& journal) override;
  void commit_model(roles::StagedModel model) override;
  void copy_model_to_best() override { invariant(false); }
  void commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                         std::set<std::string> damaged) override;
  void remove_unfinished() override;

  World& world_;
  bool has_chore_ = false;
  std::unique_ptr<roles::Coordinator> coordinator_;
};

class World {
 public:
  // `settings` are as for --set. Whatever ends is started again, as by a supervisor.
  World(uint64_t seed, cluster::Size cluster, size_t lanes, size_t steps,
        std::vector<std::string> settings);

  void add(wire::Role role);
  void kill(Node& node, bool is_replaced = true);
  void kill_scheduler();
  std::vector<Node*> living() const;
  // Until the time has passed or the job has finished.
  void run(double seconds);
  bool is_finished() const { return disk.summary.verdict && disk.summary.verdict->finished(); }

  Network network;
  const cluster::Size size;
  const roles::Job job;
  const roles::Plan plan;
  Disk disk;
  double duplication = 0;  // The share of requests and reports that are sent twice.
  std::string log;
  std::vector<std::unique_ptr<Node>> nodes;  // By port, from 1.
  std::vector<std::unique_ptr<Scheduler>> schedulers;
};

}  // namespace flotilla::simulator
