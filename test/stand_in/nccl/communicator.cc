#include "nccl/communicator.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "runtime/process.h"

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

// How long the host has to get to a call by itself, which keeps most runs fully lazy.
constexpr std::chrono::milliseconds kGrace{2};

auto& warning = *new std::string;

template <class T>
void send_now(Link& link, Kind kind, const T& value) {
  link.post({kind}, {reinterpret_cast<const char*>(&value), sizeof value});
  link.flush();
}

template <class T>
T payload_of(const Message& message) {
  T value;
  std::memcpy(&value, message.payload.data(), sizeof value);
  return value;
}

// Like NCCL, it reads the variable once.
uint64_t host_number() {
  static const uint64_t number = [] {
    const char* name = std::getenv("NCCL_HOSTID");
    return std::hash<std::string>()(name != nullptr ? name : "");
  }();
  return number;
}

// A rank listens under the id and its rank, and connects to those below it.
class Service {
 public:
  explicit Service(CommunicatorPtr communicator)
      : owner_(std::move(communicator)), listener_(listen_at(name_of(owner_->rank))) {
    if (!listener_) die(fmt::format("two callers claim rank {} of a communicator", owner_->rank));
  }

  void run() {
    for (std::vector<pollfd> watched; true; watched.clear()) {
      int timeout_ms = -1;
      {
        const Turn turn;
        eventfd_t rings = 0;
        eventfd_read(owner_->doorbell.get(), &rings);
        if (owner_->phase == Phase::kJoining) join();
        if (owner_->phase == Phase::kClosed) return;
        if (serve() || owner_->phase == Phase::kJoining) timeout_ms = kGrace.count();
        watched.push_back({owner_->doorbell.get(), POLLIN});
        for (const Peer& peer : owner_->peers) {
          const auto events = static_cast<short>(peer.link.flushed() ? POLLIN : POLLIN | POLLOUT);
          watched.push_back({peer.link.descriptor(), events});
        }
      }
      announce();
      poll(watched.data(), watched.size(), timeout_ms);
    }
  }

 private:
  std::string name_of(int rank) const {
    return fmt::format("flotilla-stand-in-{:016x}-{}", owner_->identity.number, rank);
  }

  Link greet(Descriptor socket) const {
    Link link(std::move(socket));
    send_now(link, Kind::kHello, owner_->peers[owner_->rank].hello);
    return link;
  }

  void deliver(Peer& peer, std::vector<Message> messages) const {
    for (Message& message : messages) {
      if (message.shape.kind == Kind::kHello) {
        peer.hello = checked_hello(message);
        peer.greeted = true;
      } else if (message.shape.kind == Kind::kHold) {
        peer.their_hold = payload_of<Hold>(message);
      } else {
        peer.inbox.push_back(std::move(message));
      }
    }
  }

  Hello checked_hello(const Message& message) const {
    const auto hello = payload_of<Hello>(message);
    if (hello.size != owner_->size()) {
      die(fmt::format("rank {} expects {} ranks, and rank {} expects {}", owner_->rank,
                      owner_->size(), hello.rank, hello.size));
    }
    return hello;
  }

  void join() {
    // With NCCL, the id's maker introduces the ranks.
    const bool begun = std::ranges::count(owner_->peers, true, &Peer::greeted) > 1;
    if (!begun && kill(owner_->identity.maker_pid, 0) != 0 && errno == ESRCH) return;
    for (int rank = 0; rank < owner_->rank; ++rank) {
      Link& link = owner_->peers[rank].link;
      if (link.connected()) continue;
      if (Descriptor socket = connect_to(name_of(rank))) link = greet(std::move(socket));
    }
    while (Descriptor socket = accept_from(listener_)) {
      strangers_.push_back(greet(std::move(socket)));
    }
    for (Link& link : strangers_) {
      link.pump();
      std::vector<Message> messages = link.take_arrivals();
      if (messages.empty()) continue;
      Peer& peer = owner_->peers[checked_hello(messages[0]).rank];
      peer.link = std::exchange(link, {});
      deliver(peer, std::move(messages));
    }
    if (std::ranges::all_of(owner_->peers, &Peer::greeted)) end_joining();
  }

  void end_joining() {
    listener_ = Descriptor();
    owner_->phase = Phase::kReady;
    std::set<std::pair<uint64_t, int>> cards;
    for (const Peer& peer : owner_->peers) {
      if (cards.emplace(peer.hello.host, peer.hello.card).second) continue;
      owner_->error =
          warn(ncclInvalidUsage,
               fmt::format("Duplicate GPU detected: rank {} has the card of a lower one",
                           peer.hello.rank));
    }
  }

  // A rank waits for this one, or has gone, which only a running call can notice.
  bool is_wanted() const {
    return std::ranges::any_of(
        owner_->peers, [](const Peer& peer) { return !peer.inbox.empty() || peer.link.broken(); });
  }

  // Whether it has to come back after a moment.
  bool serve() {
    uint64_t taken = 0;
    for (Peer& peer : owner_->peers) {
      peer.link.pump();
      deliver(peer, peer.link.take_arrivals());
      taken += peer.taken;
    }
    const bool wanted = is_wanted();
    if (!wanted || !was_wanted_ || taken != taken_) wanted_since_ = Clock::now();
    was_wanted_ = wanted;
    taken_ = taken;
    if (wanted && Clock::now() - wanted_since_ >= kGrace) drive();
    return wanted;
  }

  void drive() {
    while (is_wanted()) {
      const std::optional<Mark> call = first_task_of(owner_.get());
      if (!call) return;
      if (advance(*call)) continue;
      auto& ahead = *static_cast<Communicator*>(obstacle(*call));
      if (&ahead != owner_.get()) look_for_deadlock(ahead);
      return;
    }
  }

  // Our next call is queued behind one on `ahead`. A rank that is in both communicators and has
  // the two calls the other way round waits for us while we wait for it.
  void look_for_deadlock(const Communicator& ahead) {
    for (Peer& here : owner_->peers) {
      for (const Peer& there : ahead.peers) {
        if (there.hello.pid != here.hello.pid || there.hello.card != here.hello.card) continue;
        if (there.awaited && there.their_hold.communicator == owner_->identity.number &&
            there.their_hold.posted > here.taken) {
          die(fmt::format("ranks {} and {} call two communicators in different orders",
                          owner_->rank, here.hello.rank));
        }
        const Hold hold{ahead.identity.number, there.posted};
        if (here.link.connected() && std::exchange(here.our_hold, hold) != hold) {
          send_now(here.link, Kind::kHold, hold);
        }
      }
    }
  }

  CommunicatorPtr owner_;
  Descriptor listener_;
  std::vector<Link> strangers_;  // Accepted, but their hello has not come.
  bool was_wanted_ = false;
  uint64_t taken_ = 0;
  Clock::time_point wanted_since_;
};

}  // namespace

void open(const CommunicatorPtr& communicator) {
  Peer& self = communicator->peers[communicator->rank];
  self.hello = {communicator->rank, communicator->size(), getpid(),
                machine().cards[communicator->device], host_number()};
  self.greeted = true;
  communicator->doorbell = Descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!communicator->doorbell) die("cannot open an eventfd for NCCL");
  std::thread([service = std::make_unique<Service>(communicator)]() mutable {
    service->run();
    const Turn turn;
    service.reset();
  }).detach();
}

void wake(const Communicator& communicator) {
  eventfd_write(communicator.doorbell.get(), 1);
}

void close(Communicator& communicator) {
  communicator.phase = Phase::kClosed;
  communicator.unqueued.clear();
  for (Peer& peer : communicator.peers) peer.link.shut();
  wake(communicator);
  announce();
}

ncclResult_t warn(ncclResult_t status, const std::string& why) {
  warning = why;
  complain(why);
  return status;
}

const std::string& last_warning() {
  return warning;
}

}  // namespace stand_in
