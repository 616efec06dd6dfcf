#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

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
class Server {
 public:
  struct Options {
    std::string job_id;
    size_t lanes = 1;
    bool synchronous = true;
  };
  using Send = std::function<void(net::ConnectionId, net::Outgoing)>;

  Server(table::Store& store, Options options, net::BufferPool& buffers, Send send);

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
    uint64_t examples = 0;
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

  size_t row_floats(const std::vector<uint32_t>& counts) const;
  table::Keys keys(const net::Letter& letter, const std::vector<uint32_t>& counts,
                   size_t trailing_floats) const;
  Pulled& pulled(const wire::RequestT& request);
  void pull(const net::Letter& letter, const wire::RequestT& request);
  net::BufferPool::Lease take(net::Letter& letter, const wire::RequestT& request, Push& push);
  void push(net::Letter& letter, const wire::RequestT& request);
  void stage_step();
  void commit_step();
  void answer(Caller caller, bool finite);

  table::Store& store_;
  const Options options_;
  net::BufferPool& buffers_;
  const Send send_;
  std::set<net::ConnectionId> attached_;
  std::vector<uint64_t> next_step_;  // For each lane, the first step that has not been pushed.
  std::vector<Pulled> pulled_;
  wire::RequestT request_;
  Push arriving_;

  // The open synchronous step.
  enum class Phase { kCollecting, kStaged, kNotFinite };
  uint64_t step_ = 0;
  Phase phase_ = Phase::kCollecting;
  std::vector<Push> pushes_;  // By lane.
  size_t lanes_in_ = 0;
  std::vector<Caller> unanswered_;
  std::vector<table::LaneGradient> gradients_;
};

}  // namespace flotilla::ps
