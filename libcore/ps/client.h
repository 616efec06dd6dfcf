#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <memory_resource>
#include <mutex>
#include <string>
#include <vector>

#include "base/counters.h"
#include "cluster/peer.h"
#include "net/buffer_pool.h"
#include "ps/key_plan.h"
#include "ps/parts.h"
#include "schemas/parameters_generated.h"

namespace flotilla::ps {

// The worker's side of push and pull. Any thread may call it.
//
// A call sends one request to each pserver and returns at once. Tensors are sent from and received
// into the caller's memory, which must last until `wait` has returned or `abort` has been called.
class Client final : net::Receiver {
 public:
  struct Options {
    std::vector<cluster::Peer> servers;
    cluster::ShardMap shards;
    std::string formation_id;
    net::Security security;
    double connect_seconds = 10;  // To reach a host, and for it to stay silent.
    optim::Horizon horizon;
    std::vector<size_t> state_sizes;  // For each parameter. Only whole blocks need them.
    bool splits = false;              // Whether large requests go in frames.
    table::Calendar calendar;
    bool sends_hints = false;
  };

  // Counts the replies that some calls are owed.
  class Ticket {
   public:
    // The sum of the norms in the replies so far. Whoever takes them clears it.
    std::vector<uint64_t> norms;

   private:
    friend class Client;
    size_t pending_ = 0;
    bool finite_ = true;
  };

  struct Pull {
    uint64_t step = 0;
    bool trains = false;  // If so it creates rows, and reaches every copy of a shard.
    float* rows = nullptr;
    float* dense = nullptr;  // Null if it is not wanted.
    size_t lane = 0;
    // Rows, by keys of a layout that wide, and `dense` are whole, as `table::DenseStore` has it.
    bool whole = false;
  };
  struct Push {
    uint64_t step = 0;
    size_t lane = 0;
    data::Account account;
    const float* rows = nullptr;
    const float* dense = nullptr;
    size_t dense_lanes = 0;  // How many lanes `dense` is the sum of, or 0 to send none.
    size_t lanes = 1;        // How many lanes, from `lane` on, the batch holds.
    std::span<const uint64_t> stats;
    bool wants_norms = false;
    // Of an asynchronous push that is more than the one batch above. It counts as `weight` of them.
    std::span<const Part> parts;
    size_t weight = 1;
    bool whole = false;
    bool has_overflowed = false;
  };
  // The least that any host has reported. The first three are of an asynchronous job.
  struct Progress {
    uint64_t batches = 0;
    uint64_t examples = 0;
    uint64_t slowest = 0;  // The batches of the lane that has the fewest.
    float loss_scale = 0;
  };

  // Connects to every pserver.
  Client(const Layout& layout, Options options, Pulse& pulse);
  ~Client() override;

  const cluster::ShardMap& shards() const { return options_.shards; }

  void pull(Ticket& ticket, const KeyPlan& keys, const Pull& pull);
  void push(Ticket& ticket, const KeyPlan& keys, const Push& push);
  // Tells the hosts of a pull that is to come, if any wants that. It copies the ids.
  void expect(const KeyPlan& keys);
  // Sets all dense weights, before the first step.
  void assign(Ticket& ticket, const float* dense);
  void send_totals(Ticket& ticket, uint64_t step, optim::Stage stage, const optim::Sums& totals);
  // Brings `progress` up to date.
  void poll(Ticket& ticket);
  Progress progress();

  // Returns whether every pushed gradient was finite. It throws once a pserver is lost or the pulse
  // is cancelled; the scheduler's deadlines see to one or the other if a reply never comes. A wait
  // that `is_patient` counts as progress, so it lasts while the links hold and no other node
  // sticks.
  bool wait(Ticket& ticket, bool is_patient = false);

  // Closes all connections, and makes every wait throw the first `cause` that was given.
  void abort(const std::exception_ptr& cause);

  // Adds the calls and requests so far, and the payloads' bytes each way.
  void count(Counters& counters);

 private:
  struct Link {
    net::ConnectionId connection = 0;  // None to a host of no shards.
    // Where its blocks lie among the dense weights, and then among whole blocks: all, and those of
    // which it is the primary.
    std::array<std::vector<Run>, 2> pushed;
    std::array<std::vector<Run>, 2> pulled;
    Progress progress;
  };
  struct Pending {
    Ticket* ticket;
    size_t server;
    std::span<float> rows;  // Where the reply goes.
    float* dense = nullptr;
    bool whole = false;
  };

  void send_to_all(Ticket& ticket, wire::RequestT& request);
  void post(wire::RequestT& request, std::span<const net::Bytes> payload, const Pending& pending);
  void post_frames(const wire::RequestT& request, std::span<const net::Bytes> payload,
                   net::ConnectionId to);
  void send(wire::RequestT& request, const KeyPlan& keys, std::span<const uint32_t> groups,
            const float* rows, const float* dense, const Pending& pending);
  void fail(const std::exception_ptr& cause);

  size_t max_header_bytes() const override { return max_reply_bytes_; }
  void place(net::ConnectionId from, std::span<const std::byte> header, uint64_t payload_bytes,
             std::vector<std::span<std::byte>>& into) override;
  void received(net::ConnectionId from, Buffer<std::byte>& header) override;
  void closed(net::ConnectionId connection, const std::string& reason) override;

  const Options options_;
  const size_t max_reply_bytes_;
  Pulse& pulse_;

  std::mutex mutex_;  // Guards the tickets too.
  std::condition_variable changed_;
  std::vector<Link> links_;  // Constant once all are connected.
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::map<uint64_t, Pending> pending_{&memory_};
  uint64_t last_number_ = 0;
  std::atomic<uint64_t> pulls_ = 0;
  std::atomic<uint64_t> pushes_ = 0;
  std::atomic<uint64_t> frames_ = 0;
  uint64_t request_bytes_ = 0;
  uint64_t reply_bytes_ = 0;
  std::exception_ptr failure_;

  net::BufferPool hints_;
  net::Network network_;
};

}  // namespace flotilla::ps
