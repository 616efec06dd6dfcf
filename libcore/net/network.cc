#include "net/network.h"

#include "net/session.h"

// After the session, which includes what Asio forgets to.
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>

#include <fcntl.h>

#include <cstring>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/host.h"
#include "base/log.h"

namespace flotilla::net {
namespace {

using Tcp = asio::ip::tcp;

constexpr double kGreetingSeconds = 10;
constexpr double kClosingSeconds = 2;
constexpr double kShutdownSeconds = 0.1;
constexpr size_t kMaxStrangers = 256;  // Connections that have not yet proved the token.

std::optional<Tcp::endpoint> as_tcp(const Endpoint& endpoint) {
  Tcp::endpoint tcp;
  const int family = endpoint.protocol().family();
  if (family != AF_INET && family != AF_INET6) return std::nullopt;
  std::memcpy(tcp.data(), endpoint.data(), endpoint.size());
  return tcp;
}

Address address_of(const Endpoint& endpoint) {
  const auto tcp = as_tcp(endpoint);
  return tcp ? Address{tcp->address().to_string(), tcp->port()} : Address{"@"};
}

std::vector<Endpoint> resolve(asio::io_context& io, const Address& address) {
  if (address.is_local_socket()) {
    return {asio::local::stream_protocol::endpoint('\0' + address.host.substr(1))};
  }
  ErrorCode error;
  const auto found = Tcp::resolver(io).resolve(address.host, std::to_string(address.port),
                                               Tcp::resolver::numeric_service, error);
  if (error) throw Error("the name does not resolve: {}", error.message());
  std::vector<Endpoint> endpoints;
  for (const auto& entry : found) endpoints.emplace_back(entry.endpoint());
  return endpoints;
}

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
  Engine(std::string token, bool trusted, const char* name)
      : token_(std::move(token)), trusted_(trusted), thread_([this, name] {
          name_thread(name);
          io_.run();
        }) {}

  Address listen(const Address& address, Receiver& receiver) {
    std::vector<Endpoint> endpoints;
    try {
      endpoints = resolve(io_, address);
    } catch (const Error& error) {
      throw Error("cannot listen on {}: {}", address.text(), error.what());
    }
    for (const Endpoint& endpoint : endpoints) {
      const auto tcp = as_tcp(endpoint);
      if (tcp && !tcp->address().is_loopback() && token_.empty() && !trusted_) {
        throw InputError(
            "refusing to listen on {}, which other hosts can reach, with no protection; give "
            "every daemon the same MS_CLUSTER_TOKEN, or set cluster.trust_network: true",
            address.text());
      }
    }
    return call([&] { return bind(address, endpoints, receiver); });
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
            for (Listener& listener : listeners_) {
              listener.acceptor.close();
              listener.pause.cancel();
            }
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
  struct Listener {
    asio::basic_socket_acceptor<asio::generic::stream_protocol> acceptor;
    asio::steady_timer pause;
    Receiver& receiver;
  };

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

  Address bind(const Address& address, const std::vector<Endpoint>& endpoints, Receiver& receiver) {
    ErrorCode error;
    for (const Endpoint& endpoint : endpoints) {
      decltype(Listener::acceptor) acceptor(io_);
      acceptor.open(endpoint.protocol(), error);
      if (!error) acceptor.set_option(asio::socket_base::reuse_address(true), error);
      if (!error) acceptor.bind(endpoint, error);
      if (!error) acceptor.listen(asio::socket_base::max_listen_connections, error);
      if (error == asio::error::address_in_use) {
        throw Error(
            "cannot listen on {}: the port is in use; stop what holds it, or choose "
            "another MS_SCHED_PORT",
            address.text());
      }
      if (error) continue;
      const Address bound = address_of(acceptor.local_endpoint());
      accept(listeners_.emplace_back(
          Listener{std::move(acceptor), asio::steady_timer(io_), receiver}));
      return address.is_local_socket() ? address : bound;
    }
    throw Error(
        "cannot listen on {}: {}; if this host knows itself by another address, set "
        "MS_BIND_HOST",
        address.text(), error.message());
  }

  void accept(Listener& listener) {
    listener.acceptor.async_accept([this, &listener](ErrorCode error, Socket socket) {
      if (!listener.acceptor.is_open()) return;
      if (!error) {
        admit(std::move(socket), listener.receiver);
        return accept(listener);
      }
      // Most likely there are no descriptors left, and trying again at once would spin.
      listener.pause.expires_after(std::chrono::milliseconds(100));
      listener.pause.async_wait([this, &listener](ErrorCode cancelled) {
        if (!cancelled) accept(listener);
      });
    });
  }

  std::shared_ptr<Session> add_session(ConnectionId id, Socket socket, Handshake::Side side,
                                       Receiver& receiver, Session::Hooks hooks) {
    auto session = std::make_shared<Session>(id, std::move(socket), Handshake(side, token_),
                                             receiver, std::move(hooks), memory_);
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
    if (strangers_.size() >= kMaxStrangers) {
      sessions_.at(*strangers_.begin())->end("too many connections are waiting");
    }
    prepare(socket, link_seconds);
    ErrorCode ignored;
    const std::string peer = address_of(socket.remote_endpoint(ignored)).text();
    const ConnectionId id = ++last_id_;
    const auto ended = [this, id, peer](const Session::Ending& ending) {
      // At most a line a second, so that a stranger cannot fill the disk.
      if (strangers_.erase(id) > 0 && (ending.refused || monotonic_seconds() > quiet_until_)) {
        log::warning("dropped a connection from {}: {}", peer, ending.reason);
        quiet_until_ = monotonic_seconds() + 1;
      }
      forget(id);
    };
    strangers_.insert(id);
    const auto session = add_session(id, std::move(socket), Handshake::Side::kListener, receiver,
                                     {[this, id] { strangers_.erase(id); }, ended});
    session->end_after(kGreetingSeconds, "it said nothing");
    session->start(Handshake::Side::kListener);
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
      session->start(Handshake::Side::kCaller);
    });
    return id;
  }

  const std::string token_;
  const bool trusted_;
  std::pmr::synchronized_pool_resource memory_;
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};

  // Only the network's thread touches these.
  std::list<Listener> listeners_;
  std::map<ConnectionId, std::shared_ptr<Session>> sessions_;
  std::set<ConnectionId> strangers_;
  ConnectionId last_id_ = 0;
  double quiet_until_ = 0;

  std::mutex mutex_;  // Guards the next two.
  std::map<ConnectionId, std::shared_ptr<Outbox>> outboxes_;
  bool stopped_ = false;
  std::once_flag shutting_down_;
  std::thread thread_;
};

Network::Network(std::string token, bool trusted, Traffic traffic)
    : engine_(std::make_unique<Engine>(std::move(token), trusted,
                                       traffic == Traffic::kTensors ? "transfer" : "network")) {}

Network::~Network() {
  shut_down();
}

void Network::set_link_timeout(double seconds) {
  engine_->link_seconds = seconds;
}

Address Network::listen(const Address& address, Receiver& receiver) {
  return engine_->listen(address, receiver);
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
