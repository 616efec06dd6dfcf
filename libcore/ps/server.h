#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "data/ledger.h"
#include "net/mailbox.h"
#include "schemas/parameters_generated.h"
#include "table/store.h"

namespace flotilla::ps {

// The most that a request's header, and its payload, can hold in a job.
size_t max_request_header_bytes(const Layout& layout);
uint64_t max_request_payload_bytes(const Layout& layout, size_t batch_size);

// The pserver's side of push and pull, as a state machine with no sockets and no clock.
//
// An asynchronous push is applied as it arrives. A synchronous step is atomic: pushes are staged
// until every lane's is in, and then all are answered. The step is applied only when a pull for
// the next one comes, which a worker sends once every pserver has answered that all is finite.
// A push that is repeated is answered again, and not applied again.
//
// It serves one formation of the cluster at a time, and is fenced between two.
class Server {
 public:
  struct Options {
    size_t lanes = 1;
    bool synchronous = true;
    std::function<void()> before_commit = [] {};
  };
  struct Formation {
    std::string id;
    table::ShardSet primaries = table::ShardSet().set();
    // How many workers must pull for the next step before one is applied. Where workers hold
    // parameters too it is all of them, so that none is left behind the shards.
    size_t quorum = 1;
  };
  using Send = std::function<void(net::ConnectionId, net::Outgoing)>;

  Server(table::Store& store, Options options, net::BufferPool& buffers, Send send);

  void open(Formation formation);
  // From now on the workers of the last formation change nothing. A staged step stays.
  void fence();
  // Applies the staged step if it is the one before `step`, and drops any other.
  void settle(uint64_t step);
  // For a store that was filled from elsewhere.
  void adopt(const data::Ledger& ledger);
  const data::Ledger& ledger() const { return ledger_; }
  bool is_staged() const { return phase_ == Phase::kStaged; }

  // Throws BadMessage for a request that breaks the protocol.
  void handle(net::Letter letter);

 private:
  // Its vectors keep their memory from step to step.
  struct Push {
    net::BufferPool::Lease payload;  // Null if the lane has not pushed.
    std::vector<uint32_t> counts;
    std::vector<float*> rows;
    table::LaneGradient gradient;
    size_t dense_lanes = 0;
    data::Account account;
  };
  // The rows that a lane has pulled, for the push that will follow.
  struct Pulled {
    std::vector<uint32_t> counts;
    std::vector<uint64_t> ids;
    std::vector<float*> rows;
  };
  struct Caller {
    net::ConnectionId connection;
    uint64_t number;
  };

  wire::RequestT& unpack(const net::Letter& letter);
  size_t row_floats(const std::vector<uint32_t>& counts) const;
  table::Keys keys(const net::Letter& letter, const std::vector<uint32_t>& counts,
                   size_t trailing_floats) const;
  Pulled& pulled(const wire::RequestT& request);
  void await_quorum(net::Letter letter);
  void pull(const net::Letter& letter, const wire::RequestT& request);
  net::BufferPool::Lease take(net::Letter& letter, const wire::RequestT& request, Push& push);
  void push(net::Letter& letter, const wire::RequestT& request);
  void stage_step();
  void commit_step();
  void drop_step();
  void commit(uint64_t examples);
  void answer(Caller caller, bool finite);

  table::Store& store_;
  const Options options_;
  net::BufferPool& buffers_;
  const Send send_;
  Formation formation_;
  std::vector<Run> pulled_runs_;  // Where the primaries' blocks are in the store.
  std::set<net::ConnectionId> attached_;
  std::set<net::ConnectionId> fenced_;
  data::Ledger ledger_;
  std::vector<net::Bytes> payload_;
  std::vector<Pulled> pulled_;
  wire::RequestT request_;
  Push arriving_;

  // The open synchronous step.
  enum class Phase { kCollecting, kStaged, kNotFinite };
  uint64_t step_ = 0;
  Phase phase_ = Phase::kCollecting;
  std::vector<Push> pushes_;  // By lane.
  std::vector<bool> has_pushed_;
  size_t lanes_in_ = 0;
  std::vector<net::Letter> early_pulls_;  // For the next step.
  std::vector<net::ConnectionId> early_pullers_;
  std::vector<Caller> unanswered_;
  std::vector<table::LaneGradient> gradients_;
};

}  // namespace flotilla::ps
