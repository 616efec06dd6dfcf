#include "net/http.h"
#include "net/http_reader.h"
#include "net/listener.h"

// After those, which include what Asio forgets to.
#include <boost/asio/write.hpp>

#include <map>
#include <thread>

#include "base/host.h"
#include "base/text.h"
#include "net/lobby.h"

namespace flotilla::net {
namespace {

constexpr size_t kMaxHttpStrangers = 64;

using Request = http::request<http::string_body>;

std::string field_of(const Request& request, http::field field) {
  const auto value = request[field];
  return {value.data(), value.size()};
}

bool has_password(const Request& request, const Security& security) {
  const std::string given = field_of(request, http::field::authorization);
  // Some releases of Prometheus's service discovery leave the scheme out.
  const size_t space = given.find(' ') != std::string::npos ? given.find(' ') : 0;
  std::string secret(trim(given.substr(space)));
  if (equal_ignoring_case(given.substr(0, space), "basic")) {
    secret = from_base64(secret);
    secret.erase(0, secret.find(':') + 1);
  }
  const auto is = [&](const std::string& expected) {
    return is_same_secret(std::as_bytes(std::span(secret)), std::as_bytes(std::span(expected)));
  };
  return is(security.http_password()) || is(security.token);
}

// A web page can lead a browser to a loopback port under a name of its own.
bool names_no_site(const Request& request) {
  const std::string host = lowercase(field_of(request, http::field::host));
  const std::string name = host.substr(0, host.find(':'));
  return name == "localhost" || name.starts_with('[') ||
         name.find_first_not_of("0123456789.") == std::string::npos;
}

std::string text_of(const HttpReply& reply, bool has_body) {
  const auto reason = http::obsolete_reason(http::int_to_status(reply.status));
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n"
      "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n{}\r\n{}",
      reply.status, std::string_view(reason.data(), reason.size()), reply.type, reply.body.size(),
      reply.status == 401   ? "WWW-Authenticate: Basic realm=\"Flotilla\"\r\n"
      : reply.status == 405 ? "Allow: GET, HEAD\r\n"
                            : "",
      has_body ? std::string_view(reply.body) : "");
}

}  // namespace

class HttpServer::Engine {
 public:
  Engine(const Address& address, const Listening& how, Security security, Handler handler)
      : security_(std::move(security)),
        handler_(std::move(handler)),
        listener_(io_, address, how, security_) {
    listener_.accept([this](Socket socket) { admit(std::move(socket)); });
    thread_ = std::thread([this] {
      name_thread("http");
      io_.run();
    });
  }
  ~Engine() {
    io_.stop();
    thread_.join();
  }

  const Address& address() const { return listener_.address(); }

 private:
  struct Visit {
    Visit(uint64_t number, Socket accepted, std::unique_ptr<Tunnel> secured)
        : id(number), socket(std::move(accepted)), tunnel(std::move(secured)) {}

    const uint64_t id;
    Socket socket;
    std::unique_ptr<Tunnel> tunnel;
    asio::steady_timer timer{socket.get_executor()};
    HttpReader<true> reader{tunnel.get(), 0};
    std::array<std::byte, 2048> input{};
    std::string output;
    bool has_spoken = false;
    bool is_answered = false;
  };
  using Held = std::shared_ptr<Visit>;

  void admit(Socket socket) {
    ErrorCode ignored;
    const uint64_t id = ++last_id_;
    if (const auto evicted = lobby_.enter(id, address_of(socket.remote_endpoint(ignored))))
      end(visits_.at(*evicted), "too many connections are waiting");
    std::unique_ptr<Tunnel> tunnel;
    if (security_.certificates) {
      tunnel = std::make_unique<Tunnel>(
          *security_.certificates, Tunnel::Options{.admits_anonymous = !security_.token.empty()});
    }
    const Held visit = visits_[id] =
        std::make_shared<Visit>(id, std::move(socket), std::move(tunnel));
    visit->timer.expires_after(as_duration(Lobby::kPatienceSeconds));
    visit->timer.async_wait([this, visit](ErrorCode cancelled) {
      if (!cancelled) end(visit, "");
    });
    read(visit);
  }

  // Browsers open connections that they never use, so not every end has a reason to log.
  void end(Held visit, const std::string& reason) {  // NOLINT(*-value-param): it keeps it alive.
    if (!reason.empty()) lobby_.report(visit->id, reason, false);
    lobby_.leave(visit->id);
    ErrorCode ignored;
    visit->socket.close(ignored);
    visit->timer.cancel();
    visits_.erase(visit->id);
  }

  // After the answer it reads to the end, as closing at once could reset the connection.
  void read(const Held& visit) {
    visit->socket.async_read_some(asio::buffer(visit->input),
                                  [this, visit](ErrorCode error, size_t bytes) {
                                    if (error) return end(visit, "");
                                    if (visit->is_answered) return read(visit);
                                    hear(*visit, std::span(visit->input).first(bytes));
                                    write(visit);
                                  });
  }

  void write(const Held& visit) {
    if (visit->tunnel) {
      visit->tunnel->write(std::as_bytes(std::span(visit->output)));
      visit->output = visit->tunnel->take_output();
    }
    asio::async_write(visit->socket, asio::buffer(visit->output),
                      [this, visit](ErrorCode error, size_t /*bytes*/) {
                        visit->output.clear();
                        if (!error && visit->is_answered)
                          visit->socket.shutdown(Socket::shutdown_send, error);
                        error ? end(visit, "") : read(visit);
                      });
  }

  void hear(Visit& visit, Tunnel::Bytes arrived) {
    try {
      if (!std::exchange(visit.has_spoken, true) && arrived.size() > 1 &&
          Tunnel::recognises(arrived) != (visit.tunnel != nullptr)) {
        const bool wants_tls = std::exchange(visit.tunnel, nullptr) != nullptr;
        throw Refusal("must use {} on this port", wants_tls ? "https" : "http, not https,");
      }
      visit.reader.take(arrived);
      if (!visit.reader.is_done()) return;
      visit.output = text_of(answer(visit), visit.reader.message().method() != http::verb::head);
    } catch (const std::exception& error) {
      const bool is_refusal = dynamic_cast<const Refusal*>(&error) != nullptr;
      lobby_.report(visit.id, (is_refusal ? "it " : "") + std::string(error.what()), is_refusal);
      visit.output =
          text_of({400, fmt::format("{}{}\n", is_refusal ? "a caller " : "", error.what())}, true);
    }
    visit.is_answered = true;
  }

  HttpReply answer(const Visit& visit) {
    const Request& request = visit.reader.message();
    const bool is_certified = visit.tunnel && visit.tunnel->knows_peer();
    if (!is_certified && !security_.token.empty() && !has_password(request, security_)) {
      if (request.count(http::field::authorization) > 0)
        lobby_.report(visit.id, "it has a wrong HTTP password", true);
      return {401, "give the password that `ms-sched password` prints, with any user name\n"};
    }
    if (!security_.has_credentials() && !security_.trusted && !names_no_site(request))
      return {403, "with no token, this port answers only to localhost or an address\n"};
    if (security_.has_credentials()) lobby_.leave(visit.id);
    if (request.method() != http::verb::get && request.method() != http::verb::head)
      return {405, "only GET is served\n"};
    const std::string target(request.target().data(), request.target().size());
    return handler_(target.substr(0, target.find('?')));
  }

  const Security security_;
  const Handler handler_;
  asio::io_context io_{1};
  Listener listener_;
  Lobby lobby_{kMaxHttpStrangers};
  std::map<uint64_t, Held> visits_;
  uint64_t last_id_ = 0;
  std::thread thread_;
};

HttpServer::HttpServer(const Address& address, const Listening& how, Security security,
                       Handler handler)
    : engine_(std::make_unique<Engine>(address, how, std::move(security), std::move(handler))) {}

HttpServer::~HttpServer() = default;

const Address& HttpServer::address() const {
  return engine_->address();
}

}  // namespace flotilla::net
