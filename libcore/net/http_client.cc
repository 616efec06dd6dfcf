#include "net/http.h"
#include "net/http_reader.h"

// After the reader, which includes what Asio forgets to.
#include <boost/asio/write.hpp>

namespace flotilla::net {
namespace {

constexpr uint64_t kMaxReplyBytes = 16 << 20;

// A socket on which all waits together have one deadline.
class TimedSocket {
 public:
  TimedSocket(const Address& address, double seconds)
      : deadline_(std::chrono::steady_clock::now() + as_duration(seconds)) {
    for (const Endpoint& endpoint : resolve(io_, address)) {
      socket_.close();
      socket_.async_connect(endpoint, [this](ErrorCode error) { error_ = error; });
      finish();
      if (!error_) return;
    }
    check();
  }

  std::string local_host() { return address_of(socket_.local_endpoint(error_)).host; }

  void write(const std::string& bytes) {
    asio::async_write(socket_, asio::buffer(bytes),
                      [this](ErrorCode error, size_t /*bytes*/) { error_ = error; });
    finish();
    check();
  }

  Tunnel::Bytes read() {
    socket_.async_read_some(asio::buffer(input_), [this](ErrorCode error, size_t bytes) {
      error_ = error;
      arrived_ = bytes;
    });
    finish();
    check();
    return std::span(input_).first(arrived_);
  }

 private:
  void finish() {
    io_.restart();
    io_.run_until(deadline_);
    if (!io_.stopped()) throw Error("it does not answer");
  }
  void check() const {
    if (error_)
      throw Error("{}", error_ == asio::error::eof ? "the connection closed" : error_.message());
  }

  const std::chrono::steady_clock::time_point deadline_;
  std::array<std::byte, 16384> input_{};
  size_t arrived_ = 0;
  ErrorCode error_;
  asio::io_context io_{1};
  Socket socket_{io_};
};

std::string request_of(const HttpCall& call) {
  return fmt::format(
      "{} {} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{}Content-Type: application/json\r\n"
      "Content-Length: {}\r\n\r\n{}",
      call.json.empty() ? "GET" : "POST", call.path, call.address.text(),
      call.password.empty() ? "" : "Authorization: Bearer " + call.password + "\r\n",
      call.json.size(), call.json);
}

}  // namespace

HttpReply http_call(const HttpCall& call) try {
  TimedSocket socket(call.address, call.seconds);
  std::string request = request_of(call);
  std::unique_ptr<Tunnel> tunnel;
  if (call.certificates) {
    tunnel = std::make_unique<Tunnel>(
        *call.certificates,
        Tunnel::Options{.is_caller = true, .peer_host = call.checks_name ? call.address.host : ""});
    while (!tunnel->shake()) {
      socket.write(tunnel->take_output());
      tunnel->feed(socket.read());
    }
    tunnel->write(std::as_bytes(std::span(request)));
    request = tunnel->take_output();
  }
  socket.write(request);
  HttpReader<false> reader(tunnel.get(), kMaxReplyBytes);
  // What came with the end of the handshake must be read before more is fed.
  std::array<std::byte, 1> none{};
  if (tunnel && tunnel->read(none) > 0) throw Error("it answered before it was asked");
  while (!reader.is_done()) reader.take(socket.read());
  return {.status = reader.message().result_int(),
          .body = reader.message().body(),
          .local_host = socket.local_host()};
} catch (const Refusal& refusal) {
  throw InputError("it {}", refusal.what());
} catch (const boost::system::system_error& error) {  // As when descriptors have run out.
  throw Error("{}", error.what());
}

}  // namespace flotilla::net
