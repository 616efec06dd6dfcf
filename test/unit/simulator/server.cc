// A pserver: the real keeper, driven as roles/node/shard_host.cc drives it.
#include "../testing.h"
#include "world.h"

namespace flotilla::simulator {
namespace {

class SimulatedServer final : public Node, public DataPort {
 public:
  SimulatedServer(World& world, uint16_t port) : Node(world, wire::Role::Server, port) {}

  void receive(ConnectionId from, net::Bytes header, net::Bytes payload) override {
    if (!keeper_ || refused_.contains(from)) return network_.close(from);
    net::Letter letter{from, std::nullopt, buffers_.take(header.size()),
                       buffers_.take(payload.size())};
    std::ranges::copy(header, letter.header->data());
    std::ranges::copy(payload, letter.payload->data());
    if (payload.empty()) letter.payload.reset();
    try {
      keeper_->handle(std::move(letter));
    } catch (const net::BadMessage& error) {
      // Only a node that has been left behind may break the protocol.
      const std::string why = error.what();
      if (!why.ends_with("out of date") && !why.ends_with("not here")) FAIL(world_.log << why);
      refused_.insert(from);
      network_.close(from);
    }
    if (network_.chance() < 0.1) keeper_->advance_snapshot();
    report_copies();
  }

 private:
  void perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (task.AsHalt() != nullptr) {
      is_fetching_ = is_copying_ = false;
      if (keeper_) keeper_->halt();
    } else if (const wire::ServeT* serve = task.AsServe()) {
      if (!set_up(*serve)) return;
    } else if (const wire::FetchT* fetch = task.AsFetch()) {
      keeper_->fetch(formation_, data::Ledger::unpack(fetch->ledger));
      is_fetching_ = true;
      return report_copies();
    } else if (const wire::SnapshotT* cut = task.AsSnapshot()) {
      snapshot(*cut);
    } else if (const wire::SaveT* save = task.AsSave()) {
      done.saved.push_back(digest(*save));
    }
    finish_holding(std::move(done));
  }

  void finish_holding(wire::DoneT done = {}) {
    if (keeper_) done.shards = std::make_unique<wire::HoldingT>(keeper_->holding());
    finish(std::move(done));
  }

  bool set_up(const wire::ServeT& task) {
    for (const auto& [connection, source] : std::exchange(sources_, {})) {
      refused_.insert(connection);
      network_.close(connection);
    }
    if (task.origin != wire::Origin::Kept && !start_afresh(task)) return false;
    keeper_->serve(formation_, task);
    for (const auto& source : task.sources) {
      const ConnectionId connection = network_.connect(*this, *world_.nodes[source->node->port]);
      if (connection == 0) {
        lose(*source->node);
        return false;
      }
      sources_[connection] = *source->node;
      keeper_->copy(connection, cluster::unpack_set(source->shards));
      is_copying_ = true;
    }
    return true;
  }

  bool start_afresh(const wire::ServeT& task) {
    if (keeper_ && keeper_->has_snapshot())
      tell(wire::SavedT{.folder = cut_.folder, .part = cut_.part, .error = "dropped"});
    const roles::Job& job = world_.job;
    const table::ShardSet shards = cluster::unpack_set(task.shards);
    keeper_ = std::make_unique<ps::Keeper>(
        job.layout,
        ps::Keeper::Options{job_id(),
                            {shards, job.optimizers, 0, 1, Home::kShards},
                            world_.plan.training().lanes(),
                            job.strategy.sync},
        buffers_,
        [this](ConnectionId to, const net::Outgoing& reply) { post(network_, to, *this, reply); });
    if (task.origin != wire::Origin::Checkpoint) return true;
    const Disk::Checkpoint* stored = open(task.checkpoint);
    if (stored == nullptr) return false;
    table::PieceCodec codec(keeper_->store());
    for (const Disk::Part& part : stored->parts) {
      for (std::vector<std::byte> piece : part.pieces)
        codec.absorb(table::Piece::view(piece), shards);
    }
    return true;
  }

  void snapshot(const wire::SnapshotT& task) {
    cut_ = task;
    const auto part = std::make_shared<Disk::Part>();
    keeper_->snapshot(
        cluster::unpack_set(task.shards),
        [part](net::Bytes piece) { part->pieces.emplace_back(piece.begin(), piece.end()); },
        [this, task, part] { store(task, *part); });
  }

  std::unique_ptr<wire::SavedPartT> digest(const wire::SaveT& task) {
    const table::ShardSet shards = cluster::unpack_set(task.shards);
    table::Store& store = keeper_->store();
    Digest sum;
    store.for_each_row(0, [&](uint64_t id, const float* row) {
      if (shards[table::shard_of(id)]) sum.add(id, std::as_bytes(std::span(row, 1)));
    });
    for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
      if (shards[store.dense().blocks()[b].shard])
        sum.add(0, std::as_bytes(store.dense().weights(b)));
    }
    return std::make_unique<wire::SavedPartT>(wire::SavedPartT{
        .number = task.part, .digest_low = sum.low, .table_rows = store.rows_in(shards)});
  }

  void report_copies() {
    if (is_copying_ && keeper_->has_caught_up()) {
      is_copying_ = false;
      tell(wire::CopiedT{.formation = formation_});
    }
    if (!is_fetching_) return;
    if (const auto broken = keeper_->broken_copy()) lose(sources_.at(*broken));
    is_fetching_ = keeper_->is_fetching();
    if (!is_fetching_) finish_holding();
  }

  void lose_link(ConnectionId connection) override {
    if (!keeper_) return;
    if (sources_.contains(connection) && keeper_->copies_from(connection))
      lose(sources_[connection]);
    keeper_->handle({connection, "closed"});
  }

  void tick() override {
    if (keeper_) keeper_->advance_snapshot();
  }

  net::BufferPool buffers_;
  std::unique_ptr<ps::Keeper> keeper_;
  std::map<ConnectionId, wire::EndpointT> sources_;
  std::set<ConnectionId> refused_;
  wire::SnapshotT cut_;
  bool is_copying_ = false;
  bool is_fetching_ = false;
};

}  // namespace

std::unique_ptr<Node> make_server(World& world, uint16_t port) {
  return std::make_unique<SimulatedServer>(world, port);
}

}  // namespace flotilla::simulator
