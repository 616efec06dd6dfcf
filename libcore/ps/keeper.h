#pragma once

#include <map>
#include <memory>
#include <optional>

#include "ps/server.h"
#include "schemas/control_generated.h"
#include "table/sweep.h"

namespace flotilla::ps {

// A host's shards through the formations of a cluster, as a state machine with no sockets and no
// clock. It serves them, copies them to and from other hosts, and takes their snapshots.
//
// A copy is made in passes while training runs, each of what changed during the one before. The
// last pass comes once training has halted, and is short.
class Keeper {
 public:
  struct Options {
    std::string job_id;
    table::Store::Options store;
    size_t lanes = 1;
    bool synchronous = true;
    uint64_t max_payload_bytes = 0;
    std::optional<optim::LossScaling> scaling;
  };

  // Its shards have their first values, and count as held once it has `serve`d them.
  Keeper(const Layout& layout, const Options& options, net::BufferPool& buffers, Server::Send send);

  table::Store& store() { return store_; }
  wire::HoldingT holding() const;
  void count(Counters& counters) const { server_.count(counters); }

  // Throws BadMessage for a letter that breaks the protocol. False for a poll, which is no work.
  bool handle(net::Letter letter);

  void halt();
  // It ends all copies.
  void serve(uint64_t formation, const wire::ServeT& task);

  // Starts to copy from the host at the other end of a connection.
  void copy(net::ConnectionId source, const table::ShardSet& shards);
  // Whether there are copies, and their last pass would be short.
  bool has_caught_up() const;
  // Starts the last pass. The shards are held once `is_fetching` is false.
  void fetch(uint64_t formation, data::Ledger ledger);
  bool is_fetching() const { return fetching_.has_value(); }
  // Whether a copy depends on this connection.
  bool copies_from(net::ConnectionId source) const;
  // One such that has closed.
  std::optional<net::ConnectionId> broken_copy() const;

  // Begins a snapshot. If its last one of those shards had `base_batches`, this has only what has
  // changed since, and true is returned. `end` is called after the last piece.
  bool snapshot(const table::ShardSet& shards, table::PieceSink sink, std::function<void()> end,
                uint64_t base_batches = 0);
  // Its shards are those of a checkpoint, which thus counts as its last snapshot.
  void note_loaded();
  bool has_snapshot() const { return snapshot_ != nullptr; }
  void advance_snapshot();
  void drop_snapshot() { snapshot_.reset(); }

 private:
  struct Outflow {
    std::unique_ptr<table::Sweep> sweep;
    table::ShardSet shards;
    bool is_last = false;
    bool is_pass_over = false;
  };
  struct Inflow {
    enum class State { kCopying, kCaughtUp, kLastPass, kBroken, kWhole, kDropped };

    table::ShardSet shards;
    State state = State::kCopying;
    size_t passes = 0;
    uint64_t pass_bytes = 0;
  };

  void hold(const table::ShardSet& shards);
  void before_commit();
  void give(net::ConnectionId to, const wire::Request& request);
  void ask(net::ConnectionId source, Inflow& inflow);
  void take(net::Letter& letter, Inflow& inflow);
  void take_deferred();
  void end_fetch();

  const std::string job_id_;
  const bool synchronous_;
  net::BufferPool& buffers_;
  const Server::Send send_;
  table::Store store_;
  table::PieceCodec codec_;
  Server server_;
  uint64_t formation_ = 0;
  table::ShardSet held_;

  std::map<net::ConnectionId, Outflow> outflows_;
  net::BufferPool::Lease given_;  // The piece that a sweep has just given.
  std::map<net::ConnectionId, Inflow> inflows_;
  std::vector<net::Letter> deferred_;  // Pieces that must wait until rows may move.
  std::optional<std::pair<uint64_t, data::Ledger>> fetching_;
  std::pair<uint64_t, table::ShardSet> last_cut_;  // Its batches, and its shards.
  std::unique_ptr<table::Sweep> snapshot_;
  std::function<void()> end_snapshot_;
};

}  // namespace flotilla::ps
