// One connection. Only network.cc includes this file, so that Asio is compiled once.
#pragma once

// Asio 1.74 uses std::exchange without including it.
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/handshake.h"
#include "net/outbox.h"

namespace flotilla::net {

namespace asio = boost::asio;
using Socket = asio::generic::stream_protocol::socket;
using Endpoint = asio::generic::stream_protocol::endpoint;
using ErrorCode = boost::system::error_code;

// A handler whose operation Asio keeps in `memory`, so that a steady exchange allocates nothing.
template <class Handler>
struct Pooled : Handler {
  using allocator_type = std::pmr::polymorphic_allocator<>;
  allocator_type get_allocator() const noexcept { return memory; }
  std::pmr::memory_resource* memory;
};

template <class Handler>
Pooled<Handler> pooled(std::pmr::memory_resource& memory, Handler handler) {
  return {std::move(handler), &memory};
}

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

  Session(ConnectionId id, Socket socket, Handshake handshake, Receiver& receiver, Hooks hooks,
          std::pmr::memory_resource& memory)
      : id_(id),
        socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        handshake_(std::move(handshake)),
        receiver_(receiver),
        hooks_(std::move(hooks)),
        memory_(memory) {}

  Socket& socket() { return socket_; }
  const std::shared_ptr<Outbox>& outbox() const { return outbox_; }
  bool is_open() const { return handshake_.succeeded(); }

  // A listener's deadline runs until the first message after the handshake, so that idle strangers
  // cannot pile up.
  void start(Handshake::Side side) {
    caller_ = side == Handshake::Side::kCaller;
    outbox_->open(socket_.native_handle());
    if (caller_) send(handshake_.open());
    read_prefix();
  }

  void end_after(double seconds, const std::string& reason) {
    timer_.expires_after(std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6)));
    timer_.async_wait([self = shared_from_this(), reason](ErrorCode error) {
      if (!error) self->end(reason);
    });
  }

  // Writes what the outbox has been left with.
  void write() {
    if (ended_) return;
    const auto [state, error] = outbox_->resume();
    ErrorCode ignored;
    if (state == Outbox::State::kOverfull) {
      end("it has stopped reading");
    } else if (state == Outbox::State::kBroken) {
      // Reading goes on for a moment: the peer's last words may say why it left.
      end_after(0.05, system_message(error));
    } else if (state == Outbox::State::kEmpty) {
      if (closing_) socket_.shutdown(Socket::shutdown_send, ignored);
    } else if (!std::exchange(awaits_room_, true)) {
      socket_.async_wait(Socket::wait_write,
                         pooled(memory_, [self = shared_from_this()](ErrorCode /*error*/) {
                           self->awaits_room_ = false;
                           self->write();
                         }));
    }
  }

  // Sends what is queued, and then waits for the peer to close. Closing at once could reset the
  // connection before the peer has read the last message.
  void close(double patience_seconds) {
    if (ended_) return;
    end_after(patience_seconds, "it was closed");
    closing_ = true;
    outbox_->seal();
    write();
  }

  void end(const std::string& reason) {
    if (std::exchange(ended_, true)) return;
    const auto keep_alive = shared_from_this();
    ErrorCode ignored;
    outbox_->close();
    socket_.close(ignored);
    timer_.cancel();
    const bool refused = !handshake_.refusal().empty();
    hooks_.ended({refused ? "it " + handshake_.refusal() : reason, refused});
    if (is_open()) receiver_.closed(id_, reason);
  }

 private:
  void send(Bytes header) {
    if (outbox_->add({header})) write();
  }

  // Asio's own condition moves at most 64 KiB a system call.
  static size_t until_done(const ErrorCode& error, size_t /*done*/) { return error ? 0 : 1 << 30; }

  // A handler that goes on with `step`, and ends the session on any error.
  auto then(void (Session::*step)()) {
    return pooled(memory_, [self = shared_from_this(), step](ErrorCode error, size_t /*bytes*/) {
      if (self->ended_) return;
      if (error) {
        return self->end(error == asio::error::eof ? "the connection closed" : error.message());
      }
      try {
        ((*self).*step)();
      } catch (const std::exception& failure) {
        self->end(failure.what());
      }
    });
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
    if (header_.capacity() > kUsualHeaderBytes) header_ = {};
    header_.reset(prefix_.header_bytes);
    asio::async_read(socket_, asio::buffer(header_.data(), header_.size()), until_done,
                     then(is_open() ? &Session::read_payload : &Session::greet));
  }

  void greet() {
    if (!handshake_.refusal().empty()) return end("");
    if (auto answer = handshake_.receive(header_.span())) send(*answer);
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
    asio::async_read(socket_, std::span(incoming_), until_whole, then(&Session::deliver));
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

  const ConnectionId id_;
  Socket socket_;
  asio::steady_timer timer_;
  Handshake handshake_;
  Receiver& receiver_;
  Hooks hooks_;
  std::pmr::memory_resource& memory_;
  bool caller_ = false;
  bool has_spoken_ = false;
  bool closing_ = false;
  bool ended_ = false;

  int wake_bytes_ = 1;
  Prefix prefix_;
  Buffer<std::byte> header_;
  std::vector<std::span<std::byte>> places_;
  std::vector<asio::mutable_buffer> incoming_;

  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  bool awaits_room_ = false;
};

}  // namespace flotilla::net
