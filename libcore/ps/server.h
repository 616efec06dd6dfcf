#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/counters.h"
#include "ps/frames.h"
#include "ps/parts.h"
#include "schemas/parameters_generated.h"
#include "table/store.h"

namespace flotilla::ps {

// The most that the norms in a header, a request's header, and its payload can hold in a job.
size_t max_norm_bytes(const Layout& layout);
size_t max_request_header_bytes(const Layout& layout);
uint64_t max_request_payload_bytes(const Layout& layout, size_t batch_size);

// The pserver's side of push and pull, as a state machine with no sockets and no clock.
//
// An asynchronous push is applied as it arrives. A synchronous step is atomic: pushes are staged
// until every lane's is in, and then all are answered. The step is applied only when a pull for
// the next one comes, which a worker sends once every pserver has answered that all is finite.
// Norms that span hosts take a further round trip each, and only then is the step staged.
// A push that is repeated is answered again, and not applied again.
//
// It serves one formation of the cluster at a time, and is fenced between two. server.cc takes
// requests in and serves pulls, and server_pushes.cc applies pushes.
class Server {
 public:
  struct Options {
    size_t lanes = 1;
    bool synchronous = true;
    std::function<void()> before_commit = [] {};
    uint64_t max_payload_bytes = 0;  // Of a request that comes in frames.
    std::optional<optim::LossScaling> scaling;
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

  void count(Counters& counters) const;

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
    std::vector<uint64_t> stats;
    bool has_overflowed = false;
  };
  // The rows that a lane has pulled, for the push that will follow.
  struct Pulled {
    std::vector<uint32_t> counts;
    std::vector<uint64_t> ids;
    std::vector<float*> rows;
    uint64_t moves = 0;
  };
  struct Caller {
    net::ConnectionId connection;
    uint64_t number;
    bool wants_norms = false;
  };

  void attach(net::ConnectionId from, const wire::RequestT& request);
  wire::RequestT& unpack(const net::Letter& letter);
  void serve(net::Letter letter, const wire::RequestT& request);
  size_t row_floats(const std::vector<uint32_t>& counts, bool whole) const;
  table::Keys keys(const net::Letter& letter, const std::vector<uint32_t>& counts,
                   size_t trailing_floats, bool whole) const;
  Pulled& pulled(const wire::RequestT& request);
  void await_quorum(net::Letter letter);
  void pull(const net::Letter& letter, const wire::RequestT& request);
  void assign(const net::Letter& letter, const wire::RequestT& request);
  size_t whole_primary_floats() const;
  void copy_whole_primaries(float* to);
  wire::ReplyT reply_to(uint64_t number) const;

  net::BufferPool::Lease take(net::Letter& letter, const wire::RequestT& request, Push& push);
  void push_at_once(net::Letter& letter, const wire::RequestT& request);
  bool is_new(const wire::RequestT& request);
  void push_to_step(net::Letter& letter, const wire::RequestT& request);
  void stage_step();
  void measure_from(size_t stage);
  void take_totals(const net::Letter& letter, const wire::RequestT& request);
  void commit_step();
  void advance_scale(bool has_overflowed, uint64_t examples);
  void heed_calendar(uint64_t examples);
  void drop_step();
  optim::Position position() const { return {ledger_.step(), ledger_.total().examples, horizon_}; }
  // With this host's part of the first stage of norms from `stage` on, if the caller wants that.
  void answer(Caller caller, bool finite, size_t stage = 0);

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
  Frames frames_;
  optim::Horizon horizon_;
  table::Calendar calendar_;

  // Asynchronous pushes.
  std::vector<Part> parts_;
  std::vector<bool> has_diverged_;  // For each lane. Its later pushes are refused too.
  uint64_t most_lead_ = 0;

  // The open synchronous step.
  enum class Phase { kCollecting, kMeasuring, kStaged, kNotFinite };
  uint64_t step_ = 0;
  Phase phase_ = Phase::kCollecting;
  bool has_overflowed_ = false;  // In any lane. Every host hears from every lane.
  size_t stage_ = 0;             // Whose totals are awaited.
  // They last until the next step is in, for a worker that is still to ask.
  std::array<std::vector<uint64_t>, optim::kStages> norms_;
  optim::Sums totals_;
  std::vector<Push> pushes_;  // By lane.
  std::vector<bool> has_pushed_;
  size_t lanes_in_ = 0;
  std::vector<net::Letter> early_pulls_;  // For the next step.
  std::vector<net::ConnectionId> early_pullers_;
  std::vector<Caller> unanswered_;
  std::vector<table::LaneGradient> gradients_;
};

}  // namespace flotilla::ps
