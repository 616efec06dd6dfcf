// A node before strategy.auto has chosen: it answers probes, and a worker times its links and ops.
#include <thread>

#include "backend/array.h"
#include "base/host.h"
#include "graph/cuts.h"
#include "net/mailbox.h"
#include "roles/job/sizing.h"
#include "roles/node/ties.h"
#include "roles/node/worker_device.h"
#include "roles/run/job_files.h"

namespace flotilla::roles {
namespace {

constexpr size_t kMostProbeBytes = 4 << 20;
constexpr size_t kProbeHeaderBytes = 256;

double time_copies(const backend::Device& device) {
  constexpr size_t kFloats = 1 << 21;
  const backend::Array<float> memory(device, 2 * kFloats, "the measuring of memory");
  double least = HUGE_VAL;
  for (int turn = 0; turn < 4; ++turn) {
    const double start = monotonic_seconds();
    device.add({memory.data(), 1, kFloats}, {memory.data() + kFloats, 1, kFloats});
    device.finish();
    least = std::min(least, monotonic_seconds() - start);
  }
  return 3 * kFloats * sizeof(float) / least;
}

class ProbeWork final : public Work {
 public:
  ProbeWork(Assignment& assignment, wire::Role role)
      : own_(assignment), role_(role), network_(own_.security(), net::Network::Traffic::kTensors) {
    load_.reset_to_zeros(kMostProbeBytes);
    echo_ = std::thread([this] {
      while (const auto letter = probes_.letters().pop()) {
        if (!letter->closed) network_.send(letter->from, {net::packed(wire::ParcelT())});
      }
    });
  }
  ~ProbeWork() override {
    probes_.letters().close();
    echoes_.letters().close();
    echo_.join();
    network_.shut_down();
  }

  wire::ReadyT prepare() override {
    const net::Address address = own_.listen(network_, probes_, "-probe");
    wire::ReadyT ready{.host = address.host, .port = address.port, .memory_bytes = usable_memory()};
    if (role_ == wire::Role::Server || own_.environment.servers == 0)
      ready.memory_bytes =
          std::min(ready.memory_bytes, own_.job.cluster.own_memory_limit().value_or(UINT64_MAX));
    if (role_ == wire::Role::Server) return ready;
    const WorkerDevice device(own_.job.trainer, false);
    ready.gpus = device.gpus();
    ready.gpu_memory_bytes = device.gpu_memory();
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    const wire::ProbeT* probe = task.AsProbe();
    if (probe == nullptr) return done;
    done.findings = std::make_unique<wire::FindingsT>();
    for (const cluster::Peer& peer : peers_of(own_, probe->peers)) time_link(peer, *done.findings);
    if (probe->rows > 0) time_ops(*probe, *done.findings);
    if (probe->lanes > 0) count_ids(probe->lanes, *done.findings);
    return done;
  }

 private:
  // What is wrong with the data is left for the run to report.
  void count_ids(size_t lanes, wire::FindingsT& found) const try {
    JobFiles files(own_.job, own_.pulse);
    files.count_all();
    const Plan plan(own_.job, lanes, {{files.rows()}});
    const IdCensus ids = IdCensus::of_data(own_.job, files.training(), plan.training(),
                                           files.patience, [](uint64_t, const data::BadRow&) {});
    for (const IdCensus::Table& table : ids.tables) {
      found.ids_in_batch.push_back(table.in_batch);
      found.ids_in_all.push_back(table.in_all);
    }
  } catch (const InputError&) {
    found.ids_in_all.clear();
  }

  // The scheduler's deadlines end a wait for a peer that never answers.
  double round_trip(const cluster::Peer& peer, net::ConnectionId to, size_t bytes) {
    constexpr double kPollSeconds = 0.05;
    const double start = monotonic_seconds();
    const net::Bytes payload = load_.span().first(bytes);
    network_.send(to, {net::packed(wire::ParcelT()), {&payload, 1}});
    while (true) {
      own_.pulse.check();
      const Pulse::Wait wait(own_.pulse, peer.number);
      const auto letter = echoes_.letters().pop_within(kPollSeconds);
      if (!letter || letter->from != to) continue;
      if (letter->closed) throw cluster::PeerLost(peer, "lost", *letter->closed);
      own_.pulse.beat();
      return monotonic_seconds() - start;
    }
  }

  void time_link(const cluster::Peer& peer, wire::FindingsT& found) {
    constexpr double kEnoughSeconds = 0.1;
    const net::ConnectionId to =
        cluster::dial(network_, peer, echoes_, own_.job.cluster.silence_limit(), own_.pulse);
    double trip = HUGE_VAL;
    for (int turn = 0; turn < 5; ++turn) trip = std::min(trip, round_trip(peer, to, 0));
    double rate = 0;
    double seconds = 0;
    // The largest goes three times. The first of those finds no memory ready for it.
    for (size_t bytes = kMostProbeBytes / 64;
         bytes <= 16 * kMostProbeBytes && seconds < kEnoughSeconds; bytes *= 4) {
      const size_t sent = std::min(bytes, kMostProbeBytes);
      seconds = std::max(1e-6, round_trip(peer, to, sent) - trip);
      rate = std::max(bytes > sent ? rate : 0, static_cast<double>(sent) / seconds);
    }
    network_.close(to);
    found.round_trip_seconds.push_back(trip);
    found.bytes_per_second.push_back(rate);
  }

  void time_ops(const wire::ProbeT& probe, wire::FindingsT& found) const {
    const Job& job = own_.job;
    const auto device = WorkerDevice(job.trainer, true).open(probe.gpu);
    found.node_seconds =
        graph::measure_costs(*job.graph, job.strategy.passes, *device, probe.rows, own_.pulse);
    if (probe.tries_bf16)
      found.bf16_seconds = graph::measure_costs(
          *job.graph, {.precision = backend::Precision::kBf16}, *device, probe.rows, own_.pulse);
    found.memory_bytes_per_second = time_copies(*device);
  }

  Assignment& own_;
  const wire::Role role_;
  Buffer<std::byte> load_;
  net::Mailbox probes_{kProbeHeaderBytes, kMostProbeBytes};
  net::Mailbox echoes_{kProbeHeaderBytes, 0};
  net::Network network_;
  std::thread echo_;
};

}  // namespace

std::unique_ptr<Work> make_probe_work(Assignment& assignment, wire::Role role) {
  return std::make_unique<ProbeWork>(assignment, role);
}

}  // namespace flotilla::roles
