// The scheduler's state machines, with simulated nodes and a simulated clock.
#include "roles/coordinator.h"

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
    bool spare = false;
    bool beats = true;
    bool advances = true;
    int waiting_for = -1;
  };

  void join(ConnectionId id, uint64_t file_bytes = 100) {
    nodes[id];
    const Role role = id == kServer ? Role::Server : Role::Worker;
    hear(id, wire::JoinT{.role = role, .host = "h", .cores = {0, 1, 2, 3, 4, 5, 6, 7}});
    if (!nodes[id].spare)
      hear(id, wire::ReadyT{.file_bytes = {file_bytes},
                            .train_files = 1,
                            .serves = id == kServer,
                            .gpus = gpus[id],
                            .why_no_gpu = why_no_gpu});
  }

  void join_all() {
    for (const ConnectionId id : {kServer, kWorker0, kWorker1}) join(id);
  }

  void finish_task(ConnectionId id) {
    const cluster::Message task = std::move(nodes[id].tasks.front());
    nodes[id].tasks.pop_front();
    wire::DoneT done;
    if (task.AsCount() != nullptr && !task.AsCount()->files.empty()) {
      done.files.push_back(std::make_unique<wire::FileCountT>(wire::FileCountT{.rows = 10}));
    }
    if (task.AsStart() != nullptr && id != kServer) {
      done.progress =
          std::make_unique<wire::ProgressT>(wire::ProgressT{.batches = 4, .examples = 5});
    }
    hear(id, std::move(done));
  }

  void start_training() {
    join_all();
    for (const ConnectionId id : {kServer, kWorker0, kWorker1}) finish_task(id);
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
  bool commits = false;
  const roles::Job job = roles::Job::load(
      {{},
       {"data.sparse=[a]", "cluster={join_timeout: 20, node_timeout: 10, progress_timeout: 30}"}});
  roles::Coordinator coordinator{job, {2, 1}, *this, 0};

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
    if (sent.AsWelcome() != nullptr) {
      node.spare = sent.AsWelcome()->spare;
    } else if (sent.AsStop() != nullptr) {
      CHECK(stored.verdict);  // Whoever sees a daemon end can read the summary.
      node.stop = *sent.AsStop();
    } else if (sent.AsEcho() == nullptr) {
      node.tasks.push_back(std::move(sent));
    }
  }
  void close(ConnectionId /*connection*/) override {}
  void note(const std::string& /*line*/) override {}
  void store_job(size_t /*lanes*/) override {}
  void store_summary(const roles::Summary& summary) override { stored = summary; }
  void commit(std::vector<checkpoint::Part> /*parts*/) override { commits = true; }
};

}  // namespace

TEST_CASE("in any order of events a job finishes, or ends on every node with the lost one's name") {
  size_t finished = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Simulation s;
    for (uint64_t i = 0; i < 3; ++i) s.join(1 + permute(seed, 3, i));
    const uint64_t fatal_event = draw(seed, 0) % 60;
    ConnectionId lost = 0;
    for (uint64_t event = 0; !s.coordinator.verdict(); ++event) {
      REQUIRE(event < 1000);
      const ConnectionId id = 1 + draw(seed, event + 1) % 3;
      if (event == fatal_event) {
        s.coordinator.closed(lost = id, "killed");
      } else if (std::exchange(s.commits, false)) {
        s.coordinator.committed(s.now);
      } else if (!s.nodes[id].tasks.empty()) {
        s.finish_task(id);
      }
      s.pass(0.25);
    }
    for (const auto& [id, node] : s.nodes) REQUIRE(node.stop);
    REQUIRE(s.verdict().finished() == (lost == 0));
    if (lost != 0) REQUIRE(s.verdict().node.starts_with(lost == kServer ? "pserver" : "worker"));
    if (lost == 0) REQUIRE(s.stored.examples == 10);
    finished += lost == 0 ? 1 : 0;
  }
  CHECK(finished > 50);
  CHECK(finished < 180);
}

TEST_CASE("workers on one host share its cores, and get a lane for each") {
  Simulation s;
  s.start_training();
  CHECK(s.nodes[kWorker0].start.threads == 4);
  CHECK(s.nodes[kWorker1].start.lanes == 8);
  CHECK(s.nodes[kWorker1].start.first_lane == 4);
  CHECK(s.nodes[kServer].serve.threads == 8);
  CHECK(roles::server_threads(8, 2, 1, false) == 2);
}

TEST_CASE("each worker gets a GPU and a lane, and one with no choice gets its GPU first") {
  Simulation s;
  s.gpus = {{kWorker0, {"a", "b"}}, {kWorker1, {"a"}}};
  s.start_training();
  CHECK(s.nodes[kWorker0].start.gpu == 1);
  CHECK(s.nodes[kWorker0].start.lanes == 2);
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
  CHECK(s.nodes[kSpare].spare);
  s.coordinator.closed(kWorker0, "killed");
  CHECK(!s.nodes[kSpare].spare);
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
