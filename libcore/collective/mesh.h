#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory_resource>
#include <mutex>
#include <optional>

#include "backend/communicator.h"
#include "cluster/peer.h"
#include "schemas/collective_generated.h"

namespace flotilla::collective {

// The CPU's fabric: parcels between workers over `net`. A rank dials those to which it sends.
class Mesh final : public backend::Fabric, net::Receiver {
 public:
  struct Options {
    std::string formation_id;
    net::Security security;
    double connect_seconds = 10;  // To reach a host, and for it to stay silent.
    uint64_t max_payload_bytes = 0;
  };
  struct Parcel {
    const wire::Parcel& header() const {
      return *flatbuffers::GetRoot<wire::Parcel>(bytes->data());
    }

    net::BufferPool::Lease bytes;  // Of the header.
    net::BufferPool::Lease payload;
  };
  using Listen = std::function<void(net::Network&, net::Receiver&)>;

  // `listen` opens its port.
  Mesh(Options options, Pulse& pulse, const Listen& listen);
  ~Mesh() override;

  // Once, before `join`. `lanes` is of the whole job.
  void set_ranks(std::vector<cluster::Peer> peers, size_t rank, size_t lanes);
  std::unique_ptr<backend::Communicator> join(size_t number, std::vector<size_t> members) override;
  void abort() override;

  // Memory that outlives the network, for a communicator to count its payloads in.
  Loans& loans(size_t communicator);
  // The payload must last until `flush` of the same loans has returned.
  void post(size_t to, const wire::ParcelT& header, std::span<const net::Bytes> payload,
            Loans& loans);
  void flush(Loans& loans, size_t last_to);
  // The next parcel from a rank, which must be for the operation and size that `expected` has.
  Parcel take(size_t from, const wire::ParcelT& expected);
  // Waits a moment for a parcel from anyone, and returns it with its sender. Ranks take turns.
  std::optional<std::pair<size_t, Parcel>> take_any(size_t communicator, bool waits);

 private:
  net::ConnectionId connection_to(size_t rank);
  void check(size_t rank);

  size_t max_header_bytes() const override { return 4096; }
  void place(net::ConnectionId from, std::span<const std::byte> header, uint64_t payload_bytes,
             std::vector<std::span<std::byte>>& into) override;
  void received(net::ConnectionId from, Buffer<std::byte>& header) override;
  void closed(net::ConnectionId connection, const std::string& reason) override;

  const Options options_;
  Pulse& pulse_;
  std::vector<cluster::Peer> peers_;
  size_t rank_ = 0;
  size_t lanes_ = 0;
  net::BufferPool headers_;
  net::BufferPool buffers_;
  std::map<net::ConnectionId, net::BufferPool::Lease> arriving_;  // The network's thread's.

  std::mutex dialing_;
  std::map<size_t, net::ConnectionId> dialed_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<net::ConnectionId, size_t> senders_;
  std::pmr::unsynchronized_pool_resource memory_;
  // By communicator and rank.
  std::pmr::map<std::pair<size_t, size_t>, std::pmr::deque<Parcel>> parcels_{&memory_};
  std::map<size_t, Loans> loans_;       // By communicator.
  std::map<size_t, std::string> lost_;  // By rank, with the reason.
  size_t last_taken_ = 0;
  bool aborted_ = false;

  net::Network network_;
};

}  // namespace flotilla::collective
