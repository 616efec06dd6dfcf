#include "collective/mesh.h"

#include <utility>

#include "collective/mesh_communicator.h"

namespace flotilla::collective {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

}  // namespace

Mesh::Mesh(Options options, Pulse& pulse, const Listen& listen)
    : options_(std::move(options)),
      pulse_(pulse),
      network_(options_.security, net::Network::Traffic::kTensors) {
  network_.set_link_timeout(options_.connect_seconds);
  listen(network_, *this);
}

Mesh::~Mesh() {
  network_.shut_down();
}

void Mesh::set_ranks(std::vector<cluster::Peer> peers, size_t rank, size_t lanes) {
  peers_ = std::move(peers);
  rank_ = rank;
  lanes_ = lanes;
}

std::unique_ptr<backend::Communicator> Mesh::join(size_t number, std::vector<size_t> members) {
  // Now, so that a pair which cannot meet is named before any step.
  for (const size_t rank : members) {
    if (rank != rank_) connection_to(rank);
  }
  return make_mesh_communicator(*this, {number, std::move(members), rank_, lanes_});
}

void Mesh::abort() {
  {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    changed_.notify_all();
  }
  network_.shut_down();
}

net::ConnectionId Mesh::connection_to(size_t rank) {
  const std::lock_guard lock(dialing_);
  net::ConnectionId& connection = dialed_[rank];
  if (connection == 0) {
    connection = cluster::dial(network_, peers_.at(rank), *this, options_.connect_seconds, pulse_);
    wire::ParcelT greeting;
    greeting.job_id = options_.formation_id;
    greeting.rank = static_cast<uint32_t>(rank_);
    network_.send(connection, {net::packed(greeting)});
  }
  return connection;
}

Loans& Mesh::loans(size_t communicator) {
  const std::lock_guard lock(mutex_);
  return loans_[communicator];
}

void Mesh::post(size_t to, const wire::ParcelT& header, std::span<const net::Bytes> payload,
                Loans& loans) {
  const net::ConnectionId connection = connection_to(to);
  network_.send(connection,
                {.header = net::packed(header), .payload = payload, .loan = loans.lend()});
}

// One round of a wait for a rank, with the mutex held. The scheduler's deadlines see to it that the
// pulse is cancelled if the rank never does its part.
void Mesh::check(size_t rank) {
  pulse_.check();
  if (aborted_) throw Cancelled();
  if (lost_.contains(rank)) throw cluster::PeerLost(peers_[rank], "lost", lost_[rank]);
}

void Mesh::flush(Loans& loans, size_t last_to) {
  while (true) {
    const Pulse::Wait wait(pulse_, peers_[last_to].number);
    if (loans.are_back(kPollInterval)) return;
    const std::lock_guard lock(mutex_);
    check(last_to);
  }
}

Mesh::Parcel Mesh::take(size_t from, const wire::ParcelT& expected) {
  std::unique_lock lock(mutex_);
  std::pmr::deque<Parcel>& queue = parcels_[{expected.communicator, from}];
  while (queue.empty()) {
    check(from);
    const Pulse::Wait wait(pulse_, peers_[from].number);
    changed_.wait_for(lock, kPollInterval);
  }
  Parcel parcel = std::move(queue.front());
  queue.pop_front();
  const wire::Parcel& header = parcel.header();
  if (header.operation() != expected.operation || header.bytes() != expected.bytes) {
    throw Error("{} is at another collective: {} of {} bytes, and not {} of {}", peers_[from].name,
                EnumNameOperation(header.operation()), header.bytes(),
                EnumNameOperation(expected.operation), expected.bytes);
  }
  return parcel;
}

std::optional<std::pair<size_t, Mesh::Parcel>> Mesh::take_any(size_t communicator, bool waits) {
  std::unique_lock lock(mutex_);
  for (;; waits = false) {
    pulse_.check();
    if (aborted_) throw Cancelled();
    for (size_t turn = 0; turn < peers_.size(); ++turn) {
      last_taken_ = (last_taken_ + 1) % peers_.size();
      std::pmr::deque<Parcel>& queue = parcels_[{communicator, last_taken_}];
      if (queue.empty()) continue;
      std::pair taken(last_taken_, std::move(queue.front()));
      queue.pop_front();
      return taken;
    }
    if (!waits) return std::nullopt;
    changed_.wait_for(lock, kPollInterval);
  }
}

void Mesh::place(net::ConnectionId from, std::span<const std::byte> /*header*/,
                 uint64_t payload_bytes, std::vector<std::span<std::byte>>& into) {
  const std::lock_guard lock(mutex_);
  if (payload_bytes > (senders_.contains(from) ? options_.max_payload_bytes : 0)) {
    throw net::BadMessage("a payload of {} bytes is over the limit", payload_bytes);
  }
  arriving_[from] = buffers_.take(payload_bytes);
  into.push_back(arriving_[from]->span());
}

void Mesh::received(net::ConnectionId from, Buffer<std::byte>& header) {
  const auto& fields = net::verified<wire::Parcel>(header.span());
  Parcel parcel{headers_.exchange(header), std::move(arriving_[from])};
  std::unique_lock lock(mutex_);
  if (senders_.contains(from)) {
    parcels_[{fields.communicator(), senders_[from]}].push_back(std::move(parcel));
    lock.unlock();
    changed_.notify_all();
  } else if (flatbuffers::GetString(fields.job_id()) == options_.formation_id) {
    senders_[from] = fields.rank();
  } else {
    throw net::BadMessage("it belongs to another job");
  }
}

// A rank that dies before it has dialed is left for the scheduler to notice.
void Mesh::closed(net::ConnectionId connection, const std::string& reason) {
  arriving_.erase(connection);
  const std::lock_guard lock(mutex_);
  if (const auto sender = senders_.extract(connection)) lost_[sender.mapped()] = reason;
  changed_.notify_all();
}

}  // namespace flotilla::collective
