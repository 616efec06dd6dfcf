// One connection. Only network.cc includes this file, so that Asio is compiled once.
#pragma once

// Asio 1.74 uses std::exchange without including it.
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

#include <array>
#include <bit>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/handshake.h"

namespace flotilla::net {

namespace asio = boost::asio;
using Socket = asio::generic::stream_protocol::socket;
using Endpoint = asio::generic::stream_protocol::endpoint;
using ErrorCode = boost::system::error_code;

static_assert(std::endian::native == std::endian::little, "frames and tensors are little-endian");

// What starts every frame.
struct Prefix {
  static constexpr std::array<char, 4> kMagic{'F', 'L', 'O', 'T'};
  std::array<char, 4> magic = kMagic;
  uint32_t header_bytes = 0;
  uint64_t payload_bytes = 0;
};

// All of it runs on the network's thread. Pending operations keep it alive.
class Session : public std::enable_shared_from_this<Session> {
 public:
  struct Ending {
    std::string reason;
    bool refused = false;  // The peer has another token or version.
  };
  struct Hooks {
    std::function<void()> opened;
    std::function<void(const Ending&)> ended;
  };

  Session(ConnectionId id, Socket socket, Handshake handshake, Receiver& receiver, Hooks hooks)
      : id_(id),
        socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        handshake_(std::move(handshake)),
        receiver_(receiver),
        hooks_(std::move(hooks)) {}

  Socket& socket() { return socket_; }
  bool is_open() const { return handshake_.succeeded(); }

  // A listener's deadline runs until the first message after the handshake, so that idle strangers
  // cannot pile up.
  void start(Handshake::Side side) {
    caller_ = side == Handshake::Side::kCaller;
    if (caller_) send({handshake_.open()});
    read_prefix();
  }

  void end_after(double seconds, const std::string& reason) {
    timer_.expires_after(std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6)));
    timer_.async_wait([self = shared_from_this(), reason](ErrorCode error) {
      if (!error) self->end(reason);
    });
  }

  void send(Outgoing message) {
    if (ended_ || closing_) return;
    if (queue_.size() >= kMaxQueued) return end("it has stopped reading");
    queue_.push_back(std::move(message));
    if (queue_.size() == 1) write_next();
  }

  // Sends what is queued, and then waits for the peer to close. Closing at once could reset the
  // connection before the peer has read the last message.
  void close(double patience_seconds) {
    if (ended_) return;
    end_after(patience_seconds, "it was closed");
    if (!std::exchange(closing_, true) && queue_.empty()) write_next();
  }

  void end(const std::string& reason) {
    if (std::exchange(ended_, true)) return;
    const auto keep_alive = shared_from_this();
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
    const bool refused = !handshake_.refusal().empty();
    hooks_.ended({refused ? "it " + handshake_.refusal() : reason, refused});
    if (is_open()) receiver_.closed(id_, reason);
  }

 private:
  static constexpr size_t kMaxQueued = 1 << 16;

  // Asio's own condition moves at most 64 KiB a system call.
  static size_t until_done(const ErrorCode& error, size_t /*done*/) { return error ? 0 : 1 << 30; }

  // A handler that goes on with `step`, and ends the session on any error.
  auto then(void (Session::*step)()) {
    return [self = shared_from_this(), step](ErrorCode error, size_t /*bytes*/) {
      if (self->ended_) return;
      if (error) {
        return self->end(error == asio::error::eof ? "the connection closed" : error.message());
      }
      try {
        ((*self).*step)();
      } catch (const std::exception& failure) {
        self->end(failure.what());
      }
    };
  }

  void read_prefix() {
    asio::async_read(socket_, asio::buffer(&prefix_, sizeof prefix_), then(&Session::read_header));
  }

  void read_header() {
    if (prefix_.magic != Prefix::kMagic) throw BadMessage("it does not speak Flotilla's protocol");
    const size_t limit = is_open() ? receiver_.max_header_bytes() : kMaxGreetingBytes;
    if (prefix_.header_bytes > limit || (!is_open() && prefix_.payload_bytes > 0)) {
      throw BadMessage("a frame is over the limit of {} bytes", limit);
    }
    header_.reset(prefix_.header_bytes);
    asio::async_read(socket_, asio::buffer(header_.data(), header_.size()), until_done,
                     then(is_open() ? &Session::read_payload : &Session::greet));
  }

  void greet() {
    if (!handshake_.refusal().empty()) return end("");
    if (auto answer = handshake_.receive(header_.span())) send({std::move(*answer)});
    if (!handshake_.refusal().empty()) caller_ ? end("") : close(1);
    if (is_open()) {
      if (caller_ && !closing_) timer_.cancel();
      hooks_.opened();
    }
    read_prefix();
  }

  void read_payload() {
    if (!std::exchange(has_spoken_, true) && !closing_) timer_.cancel();
    places_.clear();
    receiver_.place(id_, header_.span(), prefix_.payload_bytes, places_);
    if (prefix_.payload_bytes == 0) return deliver();
    incoming_.clear();
    for (const auto place : places_) incoming_.emplace_back(place.data(), place.size());
    invariant(asio::buffer_size(incoming_) == prefix_.payload_bytes);
    const auto until_whole = [this](const ErrorCode& error, size_t done) {
      wake_after(prefix_.payload_bytes - done);
      return until_done(error, done);
    };
    asio::async_read(socket_, incoming_, until_whole, then(&Session::deliver));
  }

  // Lets a large payload gather before this thread is woken, which would otherwise happen for
  // each packet.
  void wake_after(uint64_t expected_bytes) {
    constexpr uint64_t kLeast = 64 << 10;
    constexpr uint64_t kMost = 1 << 20;
    const int bytes =
        expected_bytes < kLeast ? 1 : static_cast<int>(std::min(expected_bytes, kMost));
    if (std::exchange(wake_bytes_, bytes) == bytes) return;
    ErrorCode ignored;
    socket_.set_option(asio::socket_base::receive_low_watermark(bytes), ignored);
  }

  void deliver() {
    wake_after(0);
    receiver_.received(id_, header_);
    read_prefix();
  }

  void write_next() {
    if (queue_.empty()) {
      ErrorCode ignored;
      if (closing_) socket_.shutdown(Socket::shutdown_send, ignored);
      return;
    }
    const Outgoing& message = queue_.front();
    sent_prefix_ = {.header_bytes = static_cast<uint32_t>(message.header.size())};
    outgoing_.assign({asio::buffer(&sent_prefix_, sizeof sent_prefix_),
                      asio::buffer(message.header.data(), message.header.size())});
    for (const auto part : message.payload) {
      outgoing_.emplace_back(part.data(), part.size());
      sent_prefix_.payload_bytes += part.size();
    }
    // After a failed write, reading goes on: the peer's last words may say why it left.
    asio::async_write(socket_, outgoing_, until_done,
                      [self = shared_from_this()](ErrorCode error, size_t /*bytes*/) {
                        if (self->ended_) return;
                        if (error) return self->end_after(0.05, error.message());
                        self->queue_.pop_front();
                        self->write_next();
                      });
  }

  const ConnectionId id_;
  Socket socket_;
  asio::steady_timer timer_;
  Handshake handshake_;
  Receiver& receiver_;
  Hooks hooks_;
  bool caller_ = false;
  bool has_spoken_ = false;
  bool closing_ = false;
  bool ended_ = false;

  int wake_bytes_ = 1;
  Prefix prefix_;
  Buffer<std::byte> header_;
  std::vector<std::span<std::byte>> places_;
  std::vector<asio::mutable_buffer> incoming_;

  std::deque<Outgoing> queue_;
  Prefix sent_prefix_;
  std::vector<asio::const_buffer> outgoing_;
};

}  // namespace flotilla::net
