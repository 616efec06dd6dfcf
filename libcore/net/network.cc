#include "net/network.h"

#include "net/listener.h"
#include "net/session.h"

// After those, which include what Asio forgets to.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include <fcntl.h>

#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/host.h"
#include "net/lobby.h"

namespace flotilla::net {
namespace {

constexpr double kClosingSeconds = 2;
constexpr double kShutdownSeconds = 0.1;
constexpr size_t kMaxStrangers = 256;

void prepare(Socket& socket, double link_seconds) {
  ErrorCode ignored;
  socket.set_option(Tcp::no_delay(true), ignored);
  // Within one host nothing is congested, and an algorithm that paces, such as BBR, only costs
  // time.
  const auto peer = as_tcp(socket.remote_endpoint(ignored));
  const auto own = as_tcp(socket.local_endpoint(ignored));
  if (peer && own && (peer->address().is_loopback() || peer->address() == own->address())) {
    constexpr std::string_view kUnpaced = "reno";
    ::setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(),
                 kUnpaced.size());
  } else if (!own) {
    // A local socket's buffer does not grow by itself.
    socket.set_option(asio::socket_base::send_buffer_size(4 << 20), ignored);
  } else if (link_seconds > 0) {
    const auto set = [&](int option, double value) {
      const auto whole = static_cast<int>(std::clamp(value, 1.0, 1e9));
      ::setsockopt(socket.native_handle(), IPPROTO_TCP, option, &whole, sizeof whole);
    };
    socket.set_option(asio::socket_base::keep_alive(true), ignored);
    set(TCP_KEEPIDLE, std::min(link_seconds / 4, 60.0));
    set(TCP_KEEPINTVL, 1);
    set(TCP_USER_TIMEOUT, 1000 * link_seconds);
  }
  ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
}

}  // namespace

class Network::Engine {
 public:
  Engine(Security security, const char* name)
      : security_(std::move(security)), thread_([this, name] {
          name_thread(name);
          io_.run();
        }) {}

  Address listen(const Address& address, Receiver& receiver, const Listening& how) {
    auto made = std::make_unique<Listener>(io_, address, how, security_);
    return call([&] {
      Listener& listener = *listeners_.emplace_back(std::move(made));
      listener.accept([this, &receiver](Socket socket) { admit(std::move(socket), receiver); });
      return listener.address();
    });
  }

  ConnectionId connect(const Address& address, Receiver& receiver, double timeout_seconds) {
    Session::Ending ending{"it has no address"};
    for (const Endpoint& endpoint : resolve(io_, address)) {
      const auto outcome = std::make_shared<std::promise<std::optional<Session::Ending>>>();
      auto future = outcome->get_future();
      const ConnectionId id =
          call([&] { return dial(endpoint, receiver, timeout_seconds, outcome); });
      const auto failure = future.get();
      if (!failure) return id;
      if (failure->refused) throw InputError("{}", failure->reason);
      ending = *failure;
    }
    throw Error("{}", ending.reason);
  }

  std::string local_host(ConnectionId id) {
    return call([&]() -> std::string {
      ErrorCode error;
      const auto found = sessions_.find(id);
      if (found == sessions_.end()) return "";
      return address_of(found->second->socket().local_endpoint(error)).host;
    });
  }

  void send(ConnectionId to, Outgoing message) {
    std::unique_lock lock(mutex_);
    const auto found = outboxes_.find(to);
    if (stopped_ || found == outboxes_.end()) return;
    const std::shared_ptr<Outbox> outbox = found->second;
    lock.unlock();
    if (outbox->add(std::move(message)))
      with_session(to, [](Session& session) { session.write(); });
  }

  template <class Action>
  void with_session(ConnectionId id, Action action) {
    post([this, id, action = std::move(action)]() mutable {
      const auto found = sessions_.find(id);
      if (found != sessions_.end()) action(*found->second);
    });
  }

  void shut_down() {
    std::call_once(shutting_down_, [&] {
      post(
          [this] {
            for (const auto& listener : listeners_) listener->close();
            // Closing one may end it, which takes it off the list.
            for (const auto& [id, session] : std::map(sessions_)) session->close(kShutdownSeconds);
            work_.reset();
          },
          true);
      thread_.join();
    });
  }

  std::atomic<double> link_seconds{0};

 private:
  using Outcome = std::shared_ptr<std::promise<std::optional<Session::Ending>>>;

  template <class Task>
  bool post(Task task, bool last = false) {
    const std::lock_guard lock(mutex_);
    if (stopped_) return false;
    stopped_ = last;
    asio::post(io_, pooled(memory_, std::move(task)));
    return true;
  }

  // Runs `task` on the network's thread, and waits for its result.
  template <class Task>
  auto call(Task task) -> decltype(task()) {
    std::packaged_task<decltype(task())()> packaged(std::move(task));
    auto result = packaged.get_future();
    if (!post([packaged = std::move(packaged)]() mutable { packaged(); })) throw Cancelled();
    return result.get();
  }

  std::shared_ptr<Session> add_session(ConnectionId id, Socket socket, Handshake::Side side,
                                       Receiver& receiver, Session::Hooks hooks) {
    auto session = std::make_shared<Session>(id, std::move(socket), side, security_, receiver,
                                             std::move(hooks), memory_);
    const std::lock_guard lock(mutex_);
    outboxes_[id] = session->outbox();
    return sessions_[id] = std::move(session);
  }

  void forget(ConnectionId id) {
    sessions_.erase(id);
    const std::lock_guard lock(mutex_);
    outboxes_.erase(id);
  }

  void admit(Socket socket, Receiver& receiver) {
    prepare(socket, link_seconds);
    ErrorCode ignored;
    const ConnectionId id = ++last_id_;
    if (const auto evicted = lobby_.enter(id, address_of(socket.remote_endpoint(ignored))))
      sessions_.at(*evicted)->end("too many connections are waiting");
    const auto ended = [this, id](const Session::Ending& ending) {
      lobby_.report(id, ending.reason, ending.refused);
      lobby_.leave(id);
      forget(id);
    };
    const auto session = add_session(id, std::move(socket), Handshake::Side::kListener, receiver,
                                     {[this, id] { lobby_.leave(id); }, ended});
    session->end_after(Lobby::kPatienceSeconds, "it said nothing");
    session->start();
  }

  ConnectionId dial(const Endpoint& endpoint, Receiver& receiver, double timeout_seconds,
                    const Outcome& outcome) {
    const ConnectionId id = ++last_id_;
    const auto ended = [this, id, outcome](const Session::Ending& ending) {
      if (!sessions_.at(id)->is_open()) outcome->set_value(ending);
      forget(id);
    };
    const auto session = add_session(id, Socket(io_), Handshake::Side::kCaller, receiver,
                                     {[outcome] { outcome->set_value(std::nullopt); }, ended});
    session->end_after(timeout_seconds, "it does not answer");
    session->socket().async_connect(endpoint, [this, session, endpoint](ErrorCode error) {
      if (error) return session->end(error.message());
      // A call to a free local port can be given that very port, and reach itself.
      if (as_tcp(endpoint) && as_tcp(session->socket().local_endpoint(error)) == as_tcp(endpoint)) {
        session->socket().set_option(asio::socket_base::linger(true, 0), error);
        return session->end("Connection refused");
      }
      prepare(session->socket(), link_seconds);
      session->start();
    });
    return id;
  }

  const Security security_;
  std::pmr::synchronized_pool_resource memory_;
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};

  // Only the network's thread touches these.
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::map<ConnectionId, std::shared_ptr<Session>> sessions_;
  Lobby lobby_{kMaxStrangers};
  ConnectionId last_id_ = 0;

  std::mutex mutex_;  // Guards the next two.
  std::map<ConnectionId, std::shared_ptr<Outbox>> outboxes_;
  bool stopped_ = false;
  std::once_flag shutting_down_;
  std::thread thread_;
};

Network::Network(Security security, Traffic traffic)
    : engine_(std::make_unique<Engine>(std::move(security),
                                       traffic == Traffic::kTensors ? "transfer" : "network")) {}

Network::~Network() {
  shut_down();
}

void Network::set_link_timeout(double seconds) {
  engine_->link_seconds = seconds;
}

Address Network::listen(const Address& address, Receiver& receiver, const Listening& how) {
  return engine_->listen(address, receiver, how);
}

ConnectionId Network::connect(const Address& address, Receiver& receiver, double timeout_seconds) {
  return engine_->connect(address, receiver, timeout_seconds);
}

std::string Network::local_host(ConnectionId connection) {
  return engine_->local_host(connection);
}

void Network::send(ConnectionId to, Outgoing message) {
  engine_->send(to, std::move(message));
}

void Network::close(ConnectionId connection) {
  engine_->with_session(connection, [](Session& session) { session.close(kClosingSeconds); });
}

void Network::shut_down() {
  engine_->shut_down();
}

bool is_wildcard(const std::string& host) {
  ErrorCode error;
  const auto address = asio::ip::make_address(host, error);
  return !error && address.is_unspecified();
}

}  // namespace flotilla::net
