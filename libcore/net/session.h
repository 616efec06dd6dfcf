// One connection. Only network.cc includes this file.
#pragma once

#include "net/sockets.h"

// After the sockets, which include what Asio forgets to.
#include <boost/asio/read.hpp>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/handshake.h"
#include "net/outbox.h"

namespace flotilla::net {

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
    bool refused = false;  // The peer has other credentials, or another version.
  };
  struct Hooks {
    std::function<void()> opened;
    std::function<void(const Ending&)> ended;
  };

  Session(ConnectionId id, Socket socket, Handshake::Side side, const Security& security,
          Receiver& receiver, Hooks hooks, std::pmr::memory_resource& memory)
      : id_(id),
        socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        caller_(side == Handshake::Side::kCaller),
        handshake_(side, security.token),
        receiver_(receiver),
        hooks_(std::move(hooks)),
        memory_(memory) {
    if (security.certificates)
      tunnel_ = std::make_shared<Tunnel>(*security.certificates, Tunnel::Options{caller_});
  }

  Socket& socket() { return socket_; }
  const std::shared_ptr<Outbox>& outbox() const { return outbox_; }
  bool is_open() const { return handshake_.succeeded(); }

  // A listener's deadline runs until the first message after the handshake, so that idle strangers
  // cannot pile up.
  void start() {
    outbox_->open(socket_.native_handle(), tunnel_);
    guarded(tunnel_ ? &Session::shake : &Session::begin_greeting);
  }

  void end_after(double seconds, const std::string& reason) {
    timer_.expires_after(as_duration(seconds));
    timer_.async_wait([self = shared_from_this(), reason](ErrorCode error) {
      if (!error && self->timer_.expiry() <= asio::steady_timer::clock_type::now())
        self->end(reason);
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
    hooks_.ended({refusal_.empty() ? reason : "it " + refusal_, !refusal_.empty()});
    if (is_open()) receiver_.closed(id_, reason);
  }

 private:
  using Step = void (Session::*)();
  static constexpr size_t kRawBytes = 256 << 10;
  static constexpr size_t kStrangerRawBytes = 4 << 10;
  static constexpr const char* kTlsFix =
      "give every daemon MS_TLS_CA_FILE, MS_TLS_CERT_FILE and MS_TLS_KEY_FILE, or none";

  // To cancel would not stop a handler that is queued already.
  void lift_deadline() { timer_.expires_at(asio::steady_timer::time_point::max()); }

  void send(Bytes header) {
    if (outbox_->add({header})) write();
  }

  void guarded(Step step) {
    try {
      (this->*step)();
    } catch (const Refusal& refusal) {
      is_open() ? end(refusal.what()) : refuse(refusal.what());
    } catch (const std::exception& failure) {
      if (tunnel_) write();
      end(failure.what());
    }
  }

  // A handler that goes on with `step`, and ends the session on any error.
  auto then(Step step) {
    return pooled(memory_, [self = shared_from_this(), step](ErrorCode error, size_t bytes) {
      if (self->ended_) return;
      if (error) {
        return self->end(error == asio::error::eof ? "the connection closed" : error.message());
      }
      self->arrived_ = bytes;
      self->guarded(step);
    });
  }

  // The peer gets a moment to read why.
  void refuse(std::string why) {
    refusal_ = std::move(why);
    close(1);
    discard();
  }

  void discard() {
    if (!ended_) read_raw(&Session::discard);
  }

  void read_raw(Step step) {
    raw_.reset(is_open() ? kRawBytes : kStrangerRawBytes);
    socket_.async_read_some(asio::buffer(raw_.data(), raw_.size()), then(step));
  }

  // Where only one end uses TLS, each shows the other its own first bytes.
  void answer_in_kind(Bytes bytes) {
    if (!caller_)
      ::send(socket_.native_handle(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void shake() {
    const Bytes arrived = raw_.span().first(arrived_);
    if (arrived.size() > 1 && !std::exchange(has_heard_, true) && !Tunnel::recognises(arrived)) {
      constexpr std::array<uint8_t, sizeof(Prefix)> kAlert{21, 3, 3, 0, 2, 2, 70};
      answer_in_kind(std::as_bytes(std::span(kAlert)));
      throw Refusal("does not use TLS, and this process does; {}", kTlsFix);
    }
    has_heard_ |= !arrived.empty();
    tunnel_->feed(arrived);
    const bool is_done = tunnel_->shake();
    write();
    is_done ? begin_greeting() : read_raw(&Session::shake);
  }

  void begin_greeting() {
    if (caller_) send(handshake_.open());
    read_prefix();
  }

  // Fills `places_`, and goes on with `step`.
  void fill(Step step) {
    incoming_.clear();
    for (const auto place : places_) incoming_.emplace_back(place.data(), place.size());
    missing_ = asio::buffer_size(incoming_);
    if (tunnel_) {
      filled_ = 0;
      if (std::exchange(after_filling_, step) == nullptr) decrypt();
      return;
    }
    // Asio's own condition moves at most 64 KiB a system call.
    const auto until_whole = [this](const ErrorCode& error, size_t done) -> size_t {
      wake_after(missing_ - done);
      return error ? 0 : 1 << 30;
    };
    asio::async_read(socket_, std::span(incoming_), until_whole, then(step));
  }

  // Every step fills something again, which this loop takes up.
  void decrypt() {
    while (!ended_) {
      for (; filled_ < places_.size(); ++filled_) {
        std::span<std::byte>& place = places_[filled_];
        const size_t count = tunnel_->read(place);
        place = place.subspan(count);
        missing_ -= count;
        if (place.empty()) continue;
        wake_after(std::min(missing_ / 2, kRawBytes));  // The tunnel may hold part of a record.
        return read_raw(&Session::feed_tunnel);
      }
      (this->*after_filling_)();
    }
  }

  void feed_tunnel() {
    tunnel_->feed(raw_.span().first(arrived_));
    decrypt();
  }

  void read_prefix() {
    places_.assign(1, std::as_writable_bytes(std::span(&prefix_, 1)));
    fill(&Session::read_header);
  }

  void read_header() {
    if (!is_open() && Tunnel::recognises(std::as_bytes(std::span(&prefix_, 1)))) {
      const Prefix own;
      answer_in_kind(std::as_bytes(std::span(&own, 1)));
      throw Refusal("uses TLS, and this process does not; {}", kTlsFix);
    }
    prefix_.check(is_open() ? receiver_.max_header_bytes() : kMaxGreetingBytes, is_open());
    if (header_.capacity() > kUsualHeaderBytes) header_ = {};
    header_.reset(prefix_.header_bytes);
    places_.assign(1, header_.span());
    fill(is_open() ? &Session::read_payload : &Session::greet);
  }

  void greet() {
    if (auto answer = handshake_.receive(header_.span())) send(*answer);
    if (!handshake_.refusal().empty()) throw Refusal("{}", handshake_.refusal());
    if (is_open()) {
      if (caller_ && !closing_) lift_deadline();
      hooks_.opened();
    }
    read_prefix();
  }

  void read_payload() {
    if (!std::exchange(has_spoken_, true) && !closing_) lift_deadline();
    places_.clear();
    receiver_.place(id_, header_.span(), prefix_.payload_bytes, places_);
    if (prefix_.payload_bytes == 0) return deliver();
    fill(&Session::deliver);
    invariant(missing_ == prefix_.payload_bytes);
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
    receiver_.received(id_, header_);
    read_prefix();
  }

  const ConnectionId id_;
  Socket socket_;
  asio::steady_timer timer_;
  const bool caller_;
  Handshake handshake_;
  std::string refusal_;
  Receiver& receiver_;
  Hooks hooks_;
  std::pmr::memory_resource& memory_;
  bool has_spoken_ = false;
  bool closing_ = false;
  bool ended_ = false;

  int wake_bytes_ = 1;
  Prefix prefix_;
  Buffer<std::byte> header_;
  std::vector<std::span<std::byte>> places_;
  std::vector<asio::mutable_buffer> incoming_;
  size_t missing_ = 0;

  std::shared_ptr<Tunnel> tunnel_;  // Null without TLS.
  Buffer<std::byte> raw_;
  size_t arrived_ = 0;
  bool has_heard_ = false;
  size_t filled_ = 0;  // Of the places.
  Step after_filling_ = nullptr;

  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  bool awaits_room_ = false;
};

}  // namespace flotilla::net
