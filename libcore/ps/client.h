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
#include "data/ledger.h"
#include "ps/key_plan.h"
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
    std::string token;
    double connect_seconds = 10;  // To reach a host, and for it to stay silent.
  };

  // Counts the replies that some calls are owed.
  class Ticket {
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
  };
  struct Push {
    uint64_t step = 0;
    size_t lane = 0;
    data::Account account;
    const float* rows = nullptr;
    const float* dense = nullptr;
    size_t dense_lanes = 0;  // How many lanes `dense` is the sum of, or 0 to send none.
    size_t lanes = 1;        // How many lanes, from `lane` on, the batch holds.
  };

  // Connects to every pserver.
  Client(const Layout& layout, Options options, Pulse& pulse);
  ~Client() override;

  const cluster::ShardMap& shards() const { return options_.shards; }

  void pull(Ticket& ticket, const KeyPlan& keys, const Pull& pull);
  void push(Ticket& ticket, const KeyPlan& keys, const Push& push);

  // Returns whether every pushed gradient was finite. It throws once a pserver is lost or the pulse
  // is cancelled; the scheduler's deadlines see to one or the other if a reply never comes.
  bool wait(Ticket& ticket);

  // Closes all connections, and makes every wait throw the first `cause` that was given.
  void abort(const std::exception_ptr& cause);

  // The requests so far, and the payloads' bytes each way.
  void count(Counters& counters);

 private:
  struct Link {
    net::ConnectionId connection = 0;  // None to a host of no shards.
    // Where its blocks lie among the dense weights: all, and those of which it is the primary.
    std::vector<Run> pushed;
    std::vector<Run> pulled;
  };
  struct Pending {
    Ticket* ticket;
    size_t server;
    std::span<float> rows;  // Where the reply goes.
    float* dense = nullptr;
  };

  void send(wire::RequestT& request, const KeyPlan& keys, std::span<const uint32_t> groups,
            const float* rows, const float* dense, const Pending& pending);
  void fail(const std::exception_ptr& cause);
  void show_waiting();

  size_t max_header_bytes() const override { return 256; }
  void place(net::ConnectionId from, std::span<const std::byte> header, uint64_t payload_bytes,
             std::vector<std::span<std::byte>>& into) override;
  void received(net::ConnectionId from, Buffer<std::byte>& header) override;
  void closed(net::ConnectionId connection, const std::string& reason) override;

  const Options options_;
  Pulse& pulse_;

  std::mutex mutex_;  // Guards the tickets too.
  std::condition_variable changed_;
  std::vector<Link> links_;  // Constant once all are connected.
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::map<uint64_t, Pending> pending_{&memory_};
  size_t waiters_ = 0;
  uint64_t last_number_ = 0;
  uint64_t request_bytes_ = 0;
  uint64_t reply_bytes_ = 0;
  std::exception_ptr failure_;

  net::Network network_;
};

}  // namespace flotilla::ps
