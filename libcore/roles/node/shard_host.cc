#include "roles/node/shard_host.h"

#include <malloc.h>

#include "base/host.h"
#include "base/log.h"
#include "base/resources.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "roles/node/model_parts.h"

namespace flotilla::roles {
namespace {

constexpr double kIdleSeconds = 0.1;
constexpr double kCountingSeconds = 0.01;
constexpr std::chrono::microseconds kMoment{500};

// Rows leave early enough for the buffers of a checkpoint and of the spill's own merges.
std::shared_ptr<table::Spill> open_spill(const cluster::ClusterOptions& options) {
  if (options.spill_dir.empty()) return nullptr;
  const auto now = [group = Cgroup(), own = options.own_memory_limit()] {
    return MemoryRoom::now(group, own);
  };
  const uint64_t limit = now().limit;
  const auto kept = static_cast<int64_t>(std::clamp<uint64_t>(limit / 12, 12 << 20, 4ULL << 30));
  const auto room = [=] {
    const MemoryRoom own = now();
    return own.spare.value_or(static_cast<int64_t>(own.left) - kept) - kept;
  };
  // Merges leave holes in the heap, which no row should have to make up for.
  return table::Spill::open({options.spill_dir[0], limit, [=] {
                               if (const int64_t bytes = room(); bytes >= 0) return bytes;
                               ::malloc_trim(0);
                               return room();
                             }});
}

// It is no InputError, for which a reader would blame its file.
struct NoRoom : Error {
  using Error::Error;
};

}  // namespace

ShardHost::ShardHost(Assignment& own)
    : own_(own),
      job_(own.job),
      mailbox_(ps::max_request_header_bytes(job_.layout), 0),
      network_(own.security(), net::Network::Traffic::kTensors) {
  open_spill(job_.cluster);  // A folder that will not do is named before the job starts.
  own.hosts_shards = true;
  address_ = own.listen(network_, mailbox_, "-shards");
  thread_ = std::thread([this] { run(); });
}

ShardHost::~ShardHost() {
  is_stopping_ = true;
  mailbox_.letters().close();
  thread_.join();
  network_.shut_down();
}

void ShardHost::describe(wire::ReadyT& ready) const {
  ready.serves = true;
  ready.spills = !job_.cluster.spill_dir.empty();
  ready.host = address_.host;
  ready.port = address_.port;
}

std::unique_lock<std::mutex> ShardHost::lock() {
  ++waiting_;
  std::unique_lock held(mutex_);
  --waiting_;
  return held;
}

ps::Keeper& ShardHost::keeper() {
  if (!keeper_) throw Error("the scheduler asked for shards that are not here");
  return *keeper_;
}

bool ShardHost::perform(const cluster::Message& task, wire::DoneT& done) {
  const wire::SnapshotT* cut = task.AsSnapshot();
  const wire::SaveT* save = task.AsSave();
  if (task.AsHalt() != nullptr) {
    const auto held = lock();
    unreported_copies_.reset();
    if (!keeper_) return true;
    keeper_->halt();
    done.shards = std::make_unique<wire::HoldingT>(keeper_->holding());
  } else if (const wire::ServeT* set_up = task.AsServe()) {
    serve(*set_up);
  } else if (const wire::FetchT* last_pass = task.AsFetch()) {
    fetch(*last_pass);
    const auto held = lock();
    done.shards = std::make_unique<wire::HoldingT>(keeper().holding());
  } else if (cut != nullptr && cluster::unpack_set(cut->shards).any()) {
    snapshot(*cut, done);
    mailbox_.letters().push({.closed = "there is a snapshot to advance"});
  } else if (save != nullptr && cluster::unpack_set(save->shards).any()) {
    const auto held = lock();
    done.saved.push_back(save_part(own_, keeper().store(), *save));
    done.shards = std::make_unique<wire::HoldingT>(keeper().holding());
    Counters counters{{"shard_request_bytes", request_bytes_}, {"shard_reply_bytes", reply_bytes_}};
    keeper().count(counters);
    report(counters, done);
    count_rows();
    done.tables = own_.tally.tables();
  } else {
    return false;
  }
  return true;
}

void ShardHost::serve(const wire::ServeT& task) {
  std::unique_lock held = lock();
  for (const auto& [connection, source] : std::exchange(sources_, {})) {
    former_sources_.insert(connection);
    network_.close(connection);
  }
  try {
    is_loading_ = task.origin != wire::Origin::Kept;
    if (is_loading_) start_afresh(task, data::Ledger::unpack(task.ledger).lanes.size());
    is_loading_ = false;
  } catch (const NoRoom& error) {
    keeper_.reset();
    throw InputError("{}", error.what());
  }
  keeper().serve(own_.formation, task);
  if (task.origin == wire::Origin::Checkpoint) keeper_->note_loaded();
  primaries_ = cluster::unpack_set(task.primaries);
  count_rows();
  held.unlock();
  prove_links(task);
  for (const auto& source : task.sources) {
    const cluster::Peer peer = own_.peer_of(*source->node);
    network_.set_link_timeout(job_.cluster.silence_limit());
    const net::ConnectionId connection =
        cluster::dial(network_, peer, mailbox_, job_.cluster.silence_limit(), own_.pulse);
    held = lock();
    sources_[connection] = peer;
    keeper().copy(connection, cluster::unpack_set(source->shards));
    held.unlock();
    // Had it closed before it was listed, nobody would have noticed.
    if (network_.local_host(connection).empty())
      throw cluster::PeerLost(peer, "lost", "the connection closed");
  }
  held = lock();
  if (!task.sources.empty()) unreported_copies_ = own_.formation;
}

void ShardHost::prove_links(const wire::ServeT& task) {
  if (task.peers.empty()) return;
  net::Mailbox unused(0, 0);
  net::Network network(own_.security());
  for (const auto& peer : task.peers)
    network.close(cluster::dial(network, own_.peer_of(*peer), unused, job_.cluster.silence_limit(),
                                own_.pulse));
}

void ShardHost::start_afresh(const wire::ServeT& task, size_t lanes) {
  if (keeper_ && keeper_->has_snapshot())
    writer_->abandon("the job has returned to an earlier state");
  keeper_.reset();
  const train::ExchangeOptions& exchange = job_.strategy.exchange;
  const size_t batch =
      job_.trainer.lane_batch(lanes) * (job_.strategy.sync ? lanes : exchange.most_merged(lanes));
  const uint64_t most_bytes = ps::max_request_payload_bytes(job_.layout, batch) *
                              (exchange.is_geo() ? 1 + optim::kMostPlanes : 1);
  mailbox_.set_max_payload_bytes(std::max(most_bytes, table::max_piece_bytes(job_.layout)));
  const table::ShardSet shards = cluster::unpack_set(task.shards);
  const ps::Keeper::Options options{
      own_.job_id,
      {shards, job_.optimizers, static_cast<uint64_t>(job_.trainer.seed), task.threads,
       Home::kShards, job_.strategy.step.fuses_updates, job_.policies, job_.tracks_changes(),
       open_spill(job_.cluster), [this] { own_.pulse.tick(); },
       [this](size_t table) { check_room(table); }},
      lanes,
      job_.strategy.sync,
      most_bytes,
      job_.strategy.step.loss_scaling()};
  keeper_ = std::make_unique<ps::Keeper>(job_.layout, options, mailbox_.buffers(),
                                         [this](net::ConnectionId to, net::Outgoing reply) {
                                           for (const net::Bytes part : reply.payload)
                                             reply_bytes_ += part.size();
                                           network_.send(to, std::move(reply));
                                         });
  if (shards.none()) return;
  if (task.origin != wire::Origin::Checkpoint)
    return load_part(own_, keeper_->store(), task.origin, task.checkpoint);
  table::PieceCodec codec(keeper_->store());
  read_checkpoint(
      own_, task.checkpoint,
      [&](const checkpoint::PartFile& part) { return (part.shards & shards).any(); }, shards,
      [&](const table::Piece& piece, const table::ShardSet& own) { codec.absorb(piece, own); });
}

// While the job trains it is the scheduler that acts on a shortage, since there is work to save.
void ShardHost::check_room(size_t table) {
  if (!is_loading_) return;
  const MemoryRoom room = MemoryRoom::now(Cgroup(), job_.cluster.own_memory_limit());
  if (!room.spare || room.left > room.limit / 50) return;
  const table::Spill* spill = keeper_->store().spill();
  throw NoRoom("the table {} does not fit into {} of memory; {}, or add pservers",
               quote(job_.layout.tables[table].name), bytes_text(static_cast<double>(room.limit)),
               spill == nullptr ? "set cluster.spill_dir, raise cluster.memory_limit"
               : spill->trouble().empty()
                   ? "raise cluster.memory_limit"
                   : "the disk of cluster.spill_dir is full, so free some or name a larger one");
}

void ShardHost::fetch(const wire::FetchT& task) {
  std::unique_lock held = lock();
  keeper().fetch(own_.formation, data::Ledger::unpack(task.ledger));
  while (keeper().is_fetching()) {
    if (const auto broken = keeper().broken_copy())
      throw cluster::PeerLost(sources_[*broken], "lost", "a copy broke off");
    held.unlock();
    own_.pulse.check();
    std::this_thread::sleep_for(kMoment);
    held = lock();
  }
}

void ShardHost::snapshot(const wire::SnapshotT& task, wire::DoneT& done) {
  const auto held = lock();
  done.shards = std::make_unique<wire::HoldingT>(keeper().holding());
  keeper_->drop_snapshot();
  writer_.reset();
  const bool is_delta = keeper_->snapshot(
      cluster::unpack_set(task.shards),
      [this](std::span<const std::byte> piece) { writer_->add(piece); },
      [this] { writer_->finish(); }, task.base_batches);
  writer_ = write_checkpoint(own_, task, keeper_->store().bytes(), is_delta);
}

void ShardHost::run() {
  name_thread("shards");
  for (double pause = kIdleSeconds; !is_stopping_;) {
    std::optional<net::Letter> letter = mailbox_.letters().pop_within(pause);
    while (waiting_ > 0) std::this_thread::sleep_for(kMoment / 10);
    const std::lock_guard held(mutex_);
    const double began_at = monotonic_seconds();
    try {
      pause = work(std::move(letter));
    } catch (const std::exception& error) {
      if (writer_) writer_->abandon(error.what());
      keeper_.reset();  // It may be half changed.
      own_.fail(error, true);
    }
    own_.pulse.end_turn(began_at);
  }
}

// Returns how long the next letter may be awaited.
double ShardHost::work(std::optional<net::Letter> letter) {
  if (!keeper_) {
    if (letter && !letter->closed) network_.close(letter->from);
    return kIdleSeconds;
  }
  if (letter) handle(std::move(*letter));
  if (monotonic_seconds() > counted_at_ + kCountingSeconds) count_rows();
  if (unreported_copies_ && keeper_->has_caught_up()) {
    own_.tell(cluster::message(wire::CopiedT{.formation = *unreported_copies_}));
    unreported_copies_.reset();
  }
  if (!keeper_->has_snapshot()) return kIdleSeconds;
  if (!writer_->wants_more()) return std::chrono::duration<double>(kMoment).count();
  keeper_->advance_snapshot();
  return 0;
}

void ShardHost::handle(net::Letter letter) {
  const net::ConnectionId from = letter.from;
  if (letter.closed) former_sources_.erase(from);
  if (former_sources_.contains(from)) return;
  request_bytes_ += letter.payload ? letter.payload->size() : 0;
  if (letter.closed && sources_.contains(from) && keeper_->copies_from(from)) {
    own_.fail(cluster::PeerLost(sources_[from], "lost", *letter.closed));
  }
  try {
    if (keeper_->handle(std::move(letter))) own_.pulse.tick();
  } catch (const net::BadMessage& error) {
    log::warning("dropped a connection: {}", error.what());
    network_.close(from);
  }
}

void ShardHost::count_rows() {
  counted_at_ = monotonic_seconds();
  own_.tally.set_tables(keeper_->store(), primaries_);
}

}  // namespace flotilla::roles
