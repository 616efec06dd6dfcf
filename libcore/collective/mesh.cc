#include "collective/mesh.h"

#include <utility>

#include "collective/mesh_communicator.h"

namespace flotilla::collective {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

}  // namespace

Mesh::Mesh(Options options, Pulse& pulse, const Listen& listen)
    : options_(std::move(options)), pulse_(pulse), network_(options_.token, options_.trusted) {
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
    network_.send(connection, {net::packed(wire::ParcelT{.job_id = options_.job_id,
                                                         .rank = static_cast<uint32_t>(rank_)})});
  }
  return connection;
}

void Mesh::post(size_t to, const wire::ParcelT& header,
                std::vector<std::span<const std::byte>> payload) {
  const net::ConnectionId connection = connection_to(to);
  const auto count = [this, communicator = header.communicator](int change) {
    const std::lock_guard lock(mutex_);
    unsent_[communicator] += static_cast<size_t>(change);
    if (unsent_[communicator] == 0) changed_.notify_all();
  };
  count(1);
  network_.send(connection, {.header = net::packed(header),
                             .payload = std::move(payload),
                             .receipt = {nullptr, [count](void*) { count(-1); }}});
}

// The scheduler's deadlines see to it that the pulse is cancelled if the rank never does its part.
template <class Done>
void Mesh::wait(std::unique_lock<std::mutex>& lock, size_t rank, const Done& done) {
  while (!done()) {
    pulse_.check();
    if (aborted_) throw Cancelled();
    if (lost_.contains(rank)) throw cluster::PeerLost(peers_[rank], "lost", lost_[rank]);
    if (changed_.wait_for(lock, kPollInterval) == std::cv_status::timeout) {
      pulse_.waiting_for = peers_[rank].number;
    }
  }
  int shown = peers_[rank].number;
  pulse_.waiting_for.compare_exchange_strong(shown, Pulse::kNobody);
}

void Mesh::flush(size_t communicator, size_t last_to) {
  std::unique_lock lock(mutex_);
  wait(lock, last_to, [&] { return unsent_[communicator] == 0; });
}

Mesh::Parcel Mesh::take(size_t from, const wire::ParcelT& expected) {
  std::unique_lock lock(mutex_);
  std::deque<Parcel>& queue = parcels_[{expected.communicator, from}];
  wait(lock, from, [&] { return !queue.empty(); });
  Parcel parcel = std::move(queue.front());
  queue.pop_front();
  if (parcel.header.operation != expected.operation || parcel.header.bytes != expected.bytes) {
    throw Error("{} is at another collective: {} of {} bytes, and not {} of {}", peers_[from].name,
                EnumNameOperation(parcel.header.operation), parcel.header.bytes,
                EnumNameOperation(expected.operation), expected.bytes);
  }
  return parcel;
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
  Parcel parcel{.payload = std::move(arriving_[from])};
  net::verified<wire::Parcel>(header.span()).UnPackTo(&parcel.header);
  const std::lock_guard lock(mutex_);
  if (senders_.contains(from)) {
    parcels_[{parcel.header.communicator, senders_[from]}].push_back(std::move(parcel));
    changed_.notify_all();
  } else if (parcel.header.job_id == options_.job_id) {
    senders_[from] = parcel.header.rank;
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
