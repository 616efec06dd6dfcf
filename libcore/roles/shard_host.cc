#include "roles/shard_host.h"

#include "base/host.h"
#include "base/log.h"
#include "cluster/placement.h"
#include "roles/model_parts.h"

namespace flotilla::roles {
namespace {

constexpr double kServingSeconds = 0.01;

}  // namespace

ShardHost::ShardHost(Assignment& own)
    : own_(own),
      job_(own.job),
      mailbox_(ps::max_request_header_bytes(job_.layout), 0),
      network_(own.environment.token, job_.cluster.trust_network, net::Network::Traffic::kTensors) {
  own.check_output();
  address_ = own.listen(network_, mailbox_, "-shards");
}

ShardHost::~ShardHost() {
  mailbox_.letters().close();
  network_.shut_down();
}

void ShardHost::set_up(const wire::ServeT& task) {
  rank_ = task.rank;
  const cluster::ShardMap map{task.servers, task.server_of_shard};
  const size_t batch = job_.trainer.lane_batch(task.lanes) * (job_.strategy.sync ? task.lanes : 1);
  mailbox_.set_max_payload_bytes(ps::max_request_payload_bytes(job_.layout, batch));
  store_ = std::make_unique<table::Store>(
      job_.layout,
      table::Store::Options{map.shards_of(rank_), job_.optimizers,
                            static_cast<uint64_t>(job_.trainer.seed), task.threads, Home::kShards},
      backend::cpu_device());
  load_part(own_, *store_, task.trained);
  server_ = std::make_unique<ps::Server>(
      *store_, ps::Server::Options{own_.job_id, task.lanes, job_.strategy.sync}, mailbox_.buffers(),
      [this](net::ConnectionId to, net::Outgoing reply) {
        for (const net::Bytes part : reply.payload) reply_bytes_ += part.size();
        network_.send(to, std::move(reply));
      });
  count_rows();
}

bool ShardHost::serve() {
  if (!server_) return false;
  const double end = monotonic_seconds() + kServingSeconds;
  while (auto letter = mailbox_.letters().pop_within(kServingSeconds)) {
    handle(std::move(*letter));
    if (monotonic_seconds() > end) break;
  }
  return true;
}

void ShardHost::handle(net::Letter letter) {
  const std::lock_guard lock(mutex_);
  own_.pulse.busy = true;
  const net::ConnectionId from = letter.from;
  request_bytes_ += letter.payload ? letter.payload->size() : 0;
  try {
    server_->handle(std::move(letter));
  } catch (const net::BadMessage& error) {
    log::warning("dropped a connection: {}", error.what());
    network_.close(from);
  }
  count_rows();
  own_.pulse.busy = false;
  own_.pulse.beat();
}

void ShardHost::save(wire::DoneT& done) {
  const std::lock_guard lock(mutex_);
  if (!store_) throw Error("the scheduler asked for shards that were never set up");
  done.saved.push_back(save_part(own_, *store_, rank_));
  report({{"shard_request_bytes", request_bytes_}, {"shard_reply_bytes", reply_bytes_}}, done);
}

void ShardHost::count_rows() {
  own_.tally.update([&](wire::ProgressT& progress) { progress.table_rows = store_->row_count(); });
}

}  // namespace flotilla::roles
