// A pserver: it holds some shards, answers pulls and pushes, and saves its part of the model.
#include "base/host.h"
#include "base/log.h"
#include "checkpoint/model_folder.h"
#include "cluster/placement.h"
#include "net/network.h"
#include "ps/server.h"
#include "roles/first_model.h"
#include "roles/work.h"

namespace flotilla::roles {
namespace {

constexpr double kServingSeconds = 0.01;

class ServerWork final : public Work {
 public:
  explicit ServerWork(Assignment& assignment)
      : own_(assignment),
        job_(assignment.job),
        mailbox_(ps::max_request_header_bytes(job_.layout),
                 ps::max_request_payload_bytes(
                     job_.layout, job_.trainer.lane_batch(job_.trainer.choose_lanes(1)))),
        network_(own_.environment.token, job_.cluster.trust_network) {}

  ~ServerWork() override {
    mailbox_.letters().close();
    network_.shut_down();
  }

  wire::ReadyT prepare() override {
    if (!own_.output.is_held_by(own_.job_id)) {
      throw InputError(
          "the scheduler's output folder is not at {} on this host; share it with the pservers, "
          "and give them its path with --output",
          own_.output.folder.string());
    }
    const Path probe = own_.output.folder / (".probe-" + random_hex(8));
    File::create(probe);
    std::filesystem::remove(probe);

    const cluster::Environment& environment = own_.environment;
    net::Address address{environment.bind_host.empty() ? own_.local_host : environment.bind_host};
    if (environment.scheduler.is_local_socket()) address.host = environment.scheduler.host + "-ps";
    address = network_.listen(address, mailbox_);
    if (!address.is_local_socket()) log::info("listening on {}", address.text());
    if (net::is_wildcard(address.host)) address.host = own_.local_host;
    if (!environment.advertise_host.empty()) address.host = environment.advertise_host;
    return {.host = address.host, .port = address.port};
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (const wire::StartT* start = task.AsStart()) {
      set_up(*start);
    } else if (task.AsSave() != nullptr && store_) {
      const checkpoint::Part part =
          checkpoint::save_part(*store_, own_.output.staging(), rank_, own_.pulse);
      done.saved =
          std::make_unique<wire::SavedPartT>(wire::SavedPartT{.bytes = part.tables.bytes,
                                                              .checksum = part.tables.checksum,
                                                              .digest_low = part.digest.low,
                                                              .digest_high = part.digest.high,
                                                              .table_rows = part.table_rows});
    } else {
      throw Error("the scheduler sent a task that is not for a pserver");
    }
    count_rows();
    return done;
  }

  bool serve() override {
    if (!server_) return false;
    const double end = monotonic_seconds() + kServingSeconds;
    do {
      std::optional<net::Letter> letter = mailbox_.letters().pop_within(kServingSeconds);
      if (!letter.has_value()) break;
      handle(std::move(*letter));
    } while (monotonic_seconds() < end);
    count_rows();
    return true;
  }

 private:
  void handle(net::Letter letter) {
    own_.pulse.busy = true;
    const net::ConnectionId from = letter.from;
    try {
      server_->handle(std::move(letter));
    } catch (const net::BadMessage& error) {
      log::warning("dropped a connection: {}", error.what());
      network_.close(from);
    }
    own_.pulse.busy = false;
    own_.pulse.beat();
  }

  void set_up(const wire::StartT& start) {
    rank_ = start.rank;
    const cluster::ShardMap map{start.servers.size(), start.server_of_shard};
    store_ = std::make_unique<table::Store>(
        job_.layout,
        table::Store::Options{map.shards_of(rank_), job_.optimizers,
                              static_cast<uint64_t>(job_.trainer.seed), start.threads},
        backend::cpu_device());
    if (start.trained) {
      checkpoint::SavedModel(own_.output.model(), own_.pulse).load(*store_, own_.pulse);
    } else if (!job_.trainer.init_from.empty()) {
      open_first_model(job_, own_.pulse).load(*store_, own_.pulse);
    }
    server_ = std::make_unique<ps::Server>(
        *store_, ps::Server::Options{own_.job_id, start.lanes, job_.strategy.sync},
        mailbox_.buffers(),
        [this](net::ConnectionId to, net::Outgoing reply) { network_.send(to, std::move(reply)); });
  }

  void count_rows() {
    own_.tally.update(
        [&](wire::ProgressT& progress) { progress.table_rows = store_->row_count(); });
  }

  Assignment& own_;
  const Job& job_;
  net::Mailbox mailbox_;
  net::Network network_;
  size_t rank_ = 0;
  std::unique_ptr<table::Store> store_;
  std::unique_ptr<ps::Server> server_;
};

}  // namespace

std::unique_ptr<Work> make_server_work(Assignment& assignment) {
  return std::make_unique<ServerWork>(assignment);
}

}  // namespace flotilla::roles
