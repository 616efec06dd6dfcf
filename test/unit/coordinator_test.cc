// The scheduler's admission and deadlines, with scripted nodes. simulator_test.cc has whole jobs.
#include "roles/scheduler/coordinator.h"

#include <deque>
#include <map>

#include "testing.h"

namespace flotilla::testing {
namespace {

using cluster::message;
using net::ConnectionId;
using wire::Role;

constexpr ConnectionId kServer = 1;
constexpr ConnectionId kWorker0 = 2;
constexpr ConnectionId kWorker1 = 3;
constexpr ConnectionId kSpare = 4;

// One pserver and two workers, all on the same eight cores.
class Simulation final : roles::Effects {
 public:
  struct Node {
    std::deque<cluster::Message> tasks;
    std::optional<wire::StopT> stop;
    wire::StartT start;
    wire::ServeT serve;
    wire::CountT count;
    uint64_t formation = 0;
    bool beats = true;
    bool advances = true;
    int waiting_for = -1;
  };

  void join(ConnectionId id, uint64_t file_bytes = 100) {
    nodes[id];
    const Role role = id == kServer ? Role::Server : Role::Worker;
    hear(id, wire::JoinT{.role = role, .host = "h", .cores = {0, 1, 2, 3, 4, 5, 6, 7}});
    hear(id, wire::ReadyT{.file_bytes = {file_bytes},
                          .train_files = 1,
                          .serves = id == kServer,
                          .gpus = gpus[id],
                          .why_no_gpu = why_no_gpu});
    answer_halts();
  }

  void join_all() {
    for (const ConnectionId id : {kServer, kWorker0, kWorker1}) join(id);
  }

  void finish_task(ConnectionId id) {
    const cluster::Message task = std::move(nodes[id].tasks.front());
    nodes[id].tasks.pop_front();
    wire::DoneT done;
    if (task.AsHalt() != nullptr) nodes[id].formation = task.AsHalt()->formation;
    done.formation = nodes[id].formation;
    if (task.AsCount() != nullptr && !task.AsCount()->files.empty()) {
      done.files.push_back(std::make_unique<wire::FileCountT>(wire::FileCountT{.rows = 10}));
    }
    hear(id, std::move(done));
  }

  void answer_halts() {
    for (auto& [id, node] : nodes) {
      while (node.beats && !node.tasks.empty() && node.tasks.back().AsHalt() != nullptr)
        finish_task(id);
    }
  }

  void start_training() {
    join_all();
    for (const ConnectionId id : {kServer, kWorker0, kWorker1, kWorker0, kWorker1}) finish_task(id);
  }

  void pass(double seconds) {
    for (const double end = now + seconds; now < end && !coordinator.verdict();) {
      now += 0.25;
      for (const auto& [id, node] : nodes) {
        wire::BeatT beat;
        beat.pulse = node.advances ? static_cast<uint64_t>(4 * now) : 0;
        beat.waiting_for = node.waiting_for;
        if (node.beats) hear(id, std::move(beat));
      }
      coordinator.tick(now);
      answer_halts();
    }
  }

  roles::Verdict verdict() const {
    return coordinator.verdict().value_or(roles::Verdict{.node = "none"});
  }

  double now = 0;
  std::map<ConnectionId, Node> nodes;
  std::map<ConnectionId, std::vector<std::string>> gpus;
  std::string why_no_gpu;
  roles::Summary stored;
  const roles::Job job = roles::Job::load({{},
                                           {"data.sparse=[a]",
                                            "cluster={join_timeout: 20, node_timeout: 10, "
                                            "progress_timeout: 30, recovery_timeout: 0}"}});
  roles::Coordinator coordinator{job, {{2, 1}}, *this, 0};

 private:
  template <class Body>
  void hear(ConnectionId from, Body body) {
    if (!coordinator.verdict()) coordinator.receive(from, message(std::move(body)), now);
  }

  void send(ConnectionId to, cluster::Message sent) override {
    Node& node = nodes[to];
    if (sent.AsStart() != nullptr) node.start = *sent.AsStart();
    if (sent.AsServe() != nullptr) node.serve = *sent.AsServe();
    if (sent.AsCount() != nullptr) node.count = *sent.AsCount();
    if (sent.AsStop() != nullptr) {
      node.stop = *sent.AsStop();
    } else if (sent.AsEcho() == nullptr && sent.AsWelcome() == nullptr) {
      node.tasks.push_back(std::move(sent));
    }
  }
  void close(ConnectionId /*connection*/) override {}
  void note(const std::string& /*line*/) override {}
  void store_job(size_t /*lanes*/) override {}
  void store_summary(const roles::Summary& summary) override { stored = summary; }
  void warn(const std::string& /*line*/) override {}
  void store_journal(const roles::Journal& /*journal*/) override {}
  void commit_model(roles::StagedModel) override {}
  void copy_model_to_best() override {}
  void commit_checkpoint(const std::string&, checkpoint::Manifest, std::set<std::string>) override {
  }
  void remove_unfinished() override {}
};

}  // namespace

TEST_CASE("workers on one host share its cores, and get a lane for each") {
  Simulation s;
  s.start_training();
  CHECK(s.nodes[kWorker0].start.threads == 4);
  CHECK(s.nodes[kWorker1].start.furthest.size() == 8);
  CHECK(s.nodes[kWorker1].start.first_lane == 4);
  CHECK(s.nodes[kServer].serve.threads == 8);
  CHECK(roles::server_threads(8, 2, 1, false) == 2);
}

TEST_CASE("each worker gets a GPU and a lane, and one with no choice gets its GPU first") {
  Simulation s;
  s.gpus = {{kWorker0, {"a", "b"}}, {kWorker1, {"a"}}};
  s.start_training();
  CHECK(s.nodes[kWorker0].start.gpu == 1);
  CHECK(s.nodes[kWorker0].start.furthest.size() == 2);
  CHECK(s.nodes[kWorker0].count.nccl_ids == 1);
  CHECK(!s.nodes[kWorker1].count.shares_gpus);
}

TEST_CASE("a GPU and a CPU cannot share an allreduce") {
  Simulation s;
  s.gpus[kWorker0] = {"a"};
  s.why_no_gpu = "no driver";
  s.join_all();
  CHECK(
      has(s.verdict().message, "worker-0 computes on a GPU and worker-1 on its CPUs (no driver)"));
}

TEST_CASE("the scheduler gives up on nodes that never come") {
  Simulation s;
  s.join(kWorker0);
  s.pass(100);
  CHECK(s.now < 21);
  CHECK(has(s.verdict().message, "waiting for 1 of 2 workers and 1 of 1 pserver"));
  CHECK(s.coordinator.absent() == 2);
}

TEST_CASE("before the start a spare takes a free place") {
  Simulation s;
  for (const ConnectionId id : {kWorker0, kWorker1, kSpare}) s.join(id);
  CHECK(s.coordinator.status(0).nodes.back()->state == "spare");
  s.coordinator.closed(kWorker0, "killed", 0);
  CHECK(s.coordinator.status(0).nodes.back()->state == "idle");
  CHECK(!s.coordinator.verdict());
}

TEST_CASE("workers with different files are refused") {
  Simulation s;
  s.join(kServer);
  s.join(kWorker0, 100);
  s.join(kWorker1, 101);
  CHECK(s.verdict().outcome == wire::Outcome::BadInput);
  CHECK(has(s.verdict().message, "101 bytes"));
}

TEST_CASE("a silent node is named within node_timeout, but a silent spare harms nobody") {
  Simulation s;
  s.start_training();
  s.join(kSpare);
  s.nodes[kSpare].beats = false;
  s.pass(100);
  REQUIRE(!s.coordinator.verdict());
  s.nodes[kWorker1].beats = false;
  s.pass(9);
  CHECK(s.verdict().node == "worker-1");
}

TEST_CASE("a scheduler that was itself suspended blames nobody") {
  Simulation s;
  s.start_training();
  s.now += 1000;
  s.coordinator.tick(s.now);
  CHECK(!s.coordinator.verdict());
}

TEST_CASE("the stuck node is named, and not those that wait for it") {
  const bool server_is_stuck = GENERATE(false, true);
  Simulation s;
  s.start_training();
  s.nodes[kWorker0].advances = s.nodes[kWorker1].advances = false;
  s.nodes[kWorker0].waiting_for = server_is_stuck ? 0 : GENERATE(0, 2, Pulse::kSomePeer);
  if (server_is_stuck) s.nodes[kWorker1].waiting_for = 0;
  s.pass(29);
  CHECK(!s.coordinator.verdict());
  s.pass(2);
  CHECK(s.verdict().node == (server_is_stuck ? "pserver-0" : "worker-1"));
}

}  // namespace flotilla::testing
