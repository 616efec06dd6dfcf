#include "net/http.h"
#include "net/http_reader.h"
#include "net/listener.h"

// After those, which include what Asio forgets to.
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

#include <map>
#include <thread>

#include "base/host.h"
#include "base/text.h"
#include "net/lobby.h"

namespace flotilla::net {
namespace {

constexpr size_t kMaxHttpStrangers = 64;
constexpr size_t kMaxHttpCallers = 4096;
constexpr double kCallerSeconds = 75;  // From one request's header to the next one's.
// All bodies together may take so many times the largest, or else so many bytes.
constexpr uint64_t kHeldBodies = 32;
constexpr uint64_t kLeastHeldBytes = 64 << 20;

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

std::string text_of(const HttpReply& reply, bool has_body, bool stays_open) {
  const auto reason = http::obsolete_reason(http::int_to_status(reply.status));
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n"
      "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n{}\r\n{}",
      reply.status, std::string_view(reason.data(), reason.size()), reply.type, reply.body.size(),
      stays_open ? "keep-alive" : "close", reply.fields,
      has_body ? std::string_view(reply.body) : "");
}

HttpRequest take_request(Request& message) {
  const std::string target(message.target().data(), message.target().size());
  HttpRequest request{.path = target.substr(0, target.find('?')),
                      .body = std::move(message.body()),
                      .is_post = message.method() == http::verb::post};
  for (const auto& field : message) {
    request.fields[lowercase({field.name_string().data(), field.name_string().size()})] = {
        field.value().data(), field.value().size()};
  }
  return request;
}

}  // namespace

HttpReply json_reply(std::string body) {
  return {200, std::move(body), "application/json"};
}

HttpReply error_reply(unsigned status, std::string_view message) {
  return {status, fmt::format(R"({{"error":{}}})", double_quoted(message)), "application/json"};
}

class HttpServer::Engine {
 public:
  Engine(const Address& address, const Listening& how, Security security, Handler handler,
         uint64_t max_body_bytes)
      : security_(std::move(security)),
        handler_(std::move(handler)),
        max_body_bytes_(max_body_bytes),
        listener_(io_, address, how, security_),
        lobby_(takes_posts() ? kMaxHttpCallers / 4 : kMaxHttpStrangers) {
    listener_.accept([this](Socket socket) { admit(std::move(socket)); });
    thread_ = std::thread([this] {
      name_thread("http");
      io_.run();
    });
  }
  ~Engine() {
    asio::post(io_, [this] {
      listener_.close();
      is_closing_ = true;
      for (const auto& [id, visit] : std::map(visits_)) allow(visit, visit->is_owed ? 1 : 0);
    });
    thread_.join();
  }

  const Address& address() const { return listener_.address(); }

 private:
  // It reads, waits for the handler, or writes, and never two of those at once.
  struct Visit {
    Visit(uint64_t number, Socket accepted, std::unique_ptr<Tunnel> secured, uint64_t max_body)
        : id(number),
          socket(std::move(accepted)),
          tunnel(std::move(secured)),
          reader(tunnel.get(), max_body) {}

    const uint64_t id;
    Socket socket;
    std::unique_ptr<Tunnel> tunnel;
    asio::steady_timer timer{socket.get_executor()};
    HttpReader<true> reader;
    std::array<std::byte, 16384> input{};
    std::string output;
    std::optional<uint64_t> reserved;  // For the body of a request that has been let in.
    bool has_spoken = false;
    bool is_owed = false;      // An answer that has yet to leave.
    bool is_answered = false;  // For the last time.
  };
  using Held = std::shared_ptr<Visit>;

  bool takes_posts() const { return max_body_bytes_ > 0; }

  void admit(Socket socket) {
    if (visits_.size() >= kMaxHttpCallers) return;
    ErrorCode ignored;
    socket.set_option(Tcp::no_delay(true), ignored);
    const uint64_t id = ++last_id_;
    if (const auto evicted = lobby_.enter(id, address_of(socket.remote_endpoint(ignored))))
      end(visits_.at(*evicted), "too many connections are waiting");
    std::unique_ptr<Tunnel> tunnel;
    if (security_.certificates) {
      tunnel = std::make_unique<Tunnel>(
          *security_.certificates, Tunnel::Options{.admits_anonymous = !security_.token.empty()});
    }
    const Held visit = visits_[id] =
        std::make_shared<Visit>(id, std::move(socket), std::move(tunnel), max_body_bytes_);
    allow(visit, Lobby::kPatienceSeconds);
    read(visit);
  }

  void allow(const Held& visit, double seconds) {
    visit->timer.expires_after(as_duration(seconds));
    visit->timer.async_wait([this, visit](ErrorCode cancelled) {
      if (!cancelled) end(visit, "");
    });
  }

  // Browsers open connections that they never use, so not every end has a reason to log.
  void end(Held visit, const std::string& reason) {  // NOLINT(*-value-param): it keeps it alive.
    if (!reason.empty()) lobby_.report(visit->id, reason, false);
    lobby_.leave(visit->id);
    reserved_ -= std::exchange(visit->reserved, std::nullopt).value_or(0);
    ErrorCode ignored;
    visit->socket.close(ignored);
    visit->timer.cancel();
    visits_.erase(visit->id);
  }

  // After the last answer it reads to the end, as closing at once could reset the connection.
  void read(const Held& visit) {
    visit->socket.async_read_some(
        asio::buffer(visit->input), [this, visit](ErrorCode error, size_t bytes) {
          if (error || is_closing_ || !visit->socket.is_open()) return end(visit, "");
          visit->is_answered ? read(visit) : hear(visit, std::span(visit->input).first(bytes));
        });
  }

  void write(const Held& visit) {
    if (visit->tunnel) {
      visit->tunnel->write(std::as_bytes(std::span(visit->output)));
      visit->output = visit->tunnel->take_output();
    }
    if (visit->output.empty()) return read(visit);
    asio::async_write(visit->socket, asio::buffer(visit->output),
                      [this, visit](ErrorCode error, size_t /*bytes*/) {
                        visit->output.clear();
                        if (!error && visit->is_answered)
                          visit->socket.shutdown(Socket::shutdown_send, error);
                        if (error || is_closing_ || !visit->socket.is_open()) return end(visit, "");
                        const bool goes_on =
                            std::exchange(visit->is_owed, false) && !visit->is_answered;
                        goes_on ? hear(visit, std::nullopt) : read(visit);
                      });
  }

  // With nothing new, it goes on to the next request.
  void hear(const Held& visit, std::optional<Tunnel::Bytes> arrived) {
    try {
      if (!std::exchange(visit->has_spoken, true) && arrived->size() > 1 &&
          Tunnel::recognises(*arrived) != (visit->tunnel != nullptr)) {
        const bool wants_tls = std::exchange(visit->tunnel, nullptr) != nullptr;
        throw Refusal("must use {} on this port", wants_tls ? "https" : "http, not https,");
      }
      arrived ? visit->reader.take(*arrived) : visit->reader.next();
      if (visit->reader.has_header() && !visit->reserved) {
        if (const std::optional<HttpReply> refusal = screen(visit)) return answer(visit, *refusal);
      }
      if (visit->reserved && !reserve(*visit))
        return answer(visit, failure(503, "the server is overloaded; try again later"));
      if (visit->reader.is_done()) return dispatch(visit);
    } catch (const BodyTooLarge& error) {
      return answer(visit,
                    failure(413, fmt::format("the request is refused, as {}", error.what())));
    } catch (const std::exception& error) {
      const bool is_refusal = dynamic_cast<const Refusal*>(&error) != nullptr;
      lobby_.report(visit->id, (is_refusal ? "it " : "") + std::string(error.what()), is_refusal);
      return answer(visit,
                    failure(400, (is_refusal ? "a caller " : "") + std::string(error.what())));
    }
    write(visit);
  }

  HttpReply failure(unsigned status, const std::string& message, const char* fields = "") const {
    HttpReply reply =
        takes_posts() ? error_reply(status, message) : HttpReply{status, message + "\n"};
    reply.fields = fields;
    return reply;
  }

  // Lets a request in by its header, or says why not.
  std::optional<HttpReply> screen(const Held& visit) {
    const Request& request = visit->reader.message();
    const bool is_certified = visit->tunnel && visit->tunnel->knows_peer();
    if (!is_certified && !security_.token.empty() && !has_password(request, security_)) {
      if (request.count(http::field::authorization) > 0)
        lobby_.report(visit->id, "it has a wrong HTTP password", true);
      return failure(401, "give the password that `ms-sched password` prints, with any user name",
                     "WWW-Authenticate: Basic realm=\"Flotilla\"\r\n");
    }
    if (!security_.has_credentials() && !security_.trusted && !names_no_site(request))
      return failure(403, "with no token, this port answers only to localhost or an address");
    if (security_.has_credentials() || takes_posts()) lobby_.leave(visit->id);
    const bool reads = request.method() == http::verb::get || request.method() == http::verb::head;
    if (!reads && !takes_posts()) return failure(405, "only GET is served", "Allow: GET, HEAD\r\n");
    if (!reads && request.method() != http::verb::post)
      return failure(405, "only GET and POST are served", "Allow: GET, HEAD, POST\r\n");
    visit->reserved = 0;
    if (takes_posts()) allow(visit, kCallerSeconds);
    if (!visit->reader.is_done() &&
        equal_ignoring_case(field_of(request, http::field::expect), "100-continue"))
      visit->output = "HTTP/1.1 100 Continue\r\n\r\n";
    return std::nullopt;
  }

  bool reserve(Visit& visit) {
    const uint64_t bytes = visit.reader.body_bytes();
    reserved_ += bytes - std::exchange(*visit.reserved, bytes);
    return reserved_ <= std::max(kLeastHeldBytes, kHeldBodies * max_body_bytes_);
  }

  void dispatch(const Held& visit) {
    visit->is_owed = true;
    const bool stays_open = takes_posts() && visit->reader.message().keep_alive();
    handler_(take_request(visit->reader.message()), [=, this, id = visit->id](HttpReply given) {
      asio::post(io_, [=, this, reply = std::move(given)] {
        if (visits_.contains(id)) answer(Held(visits_.at(id)), reply, stays_open && !is_closing_);
      });
    });
  }

  void answer(const Held& visit, const HttpReply& reply, bool stays_open = false) {
    reserved_ -= std::exchange(visit->reserved, std::nullopt).value_or(0);
    visit->output =
        text_of(reply, visit->reader.message().method() != http::verb::head, stays_open);
    visit->is_owed = true;
    visit->is_answered = !stays_open;
    write(visit);
  }

  const Security security_;
  const Handler handler_;
  const uint64_t max_body_bytes_;
  asio::io_context io_{1};
  Listener listener_;
  Lobby lobby_;
  std::map<uint64_t, Held> visits_;
  uint64_t last_id_ = 0;
  uint64_t reserved_ = 0;  // By all visits.
  bool is_closing_ = false;
  std::thread thread_;
};

HttpServer::HttpServer(const Address& address, const Listening& how, Security security,
                       Handler handler, uint64_t max_body_bytes)
    : engine_(std::make_unique<Engine>(address, how, std::move(security), std::move(handler),
                                       max_body_bytes)) {}

HttpServer::~HttpServer() = default;

const Address& HttpServer::address() const {
  return engine_->address();
}

}  // namespace flotilla::net
