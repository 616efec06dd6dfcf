#include "net/outbox.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace flotilla::net {
namespace {

constexpr size_t kMaxFrames = 1 << 16;
constexpr size_t kTurnBytes = 4 << 20;  // So that one large frame does not hold a thread for long.
constexpr size_t kPartsAtOnce = 128;
constexpr size_t kEncryptedAtOnce = 256 << 10;  // It is still in the cache when it is sent.

}  // namespace

bool Outbox::add(Outgoing message) {
  const std::lock_guard lock(mutex_);
  if (sealed_ || descriptor_ < 0) return false;
  if (frames_.size() == kMaxFrames) {
    sealed_ = true;
    status_.state = State::kOverfull;
    return true;
  }
  Frame& frame = frames_.emplace_back(Frame{std::pmr::vector<std::byte>(&memory_),
                                            std::pmr::vector<Bytes>(&memory_),
                                            std::move(message.lease), std::move(message.loan)});
  Prefix prefix{.header_bytes = static_cast<uint32_t>(message.header.size())};
  frame.unsent.reserve(message.payload.size() + 1);
  for (size_t part = message.payload.size(); part-- > 0;) {
    prefix.payload_bytes += message.payload[part].size();
    if (!message.payload[part].empty()) frame.unsent.push_back(message.payload[part]);
  }
  frame.start.resize(sizeof prefix + message.header.size());
  std::ranges::copy(
      message.header,
      std::ranges::copy(std::as_bytes(std::span(&prefix, 1)), frame.start.data()).out);
  frame.unsent.emplace_back(frame.start);
  if (status_.state != State::kEmpty) return false;
  write();
  return status_.state != State::kEmpty;
}

size_t Outbox::send(std::span<iovec> parts) {
  const msghdr call{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t taken = ::sendmsg(descriptor_, &call, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (taken < 0 && errno != EAGAIN && errno != EINTR) status_ = {State::kBroken, errno};
  return static_cast<size_t>(std::max<ssize_t>(0, taken));
}

bool Outbox::drain_tunnel() {
  return !tunnel_ || tunnel_->drain([this](Bytes bytes) {
    iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
    return send({&part, 1});
  });
}

void Outbox::write() {
  status_.state = State::kWaiting;
  for (size_t allowance = kTurnBytes; drain_tunnel();) {
    if (frames_.empty()) status_.state = State::kEmpty;
    if (frames_.empty() || allowance == 0) return;
    std::pmr::vector<Bytes>& unsent = frames_.front().unsent;
    std::array<iovec, kPartsAtOnce>
        parts;  // NOLINT(*-member-init): it is filled as far as it is used.
    const size_t most = tunnel_ ? std::min(allowance, kEncryptedAtOnce) : allowance;
    size_t count = 0;
    size_t offered = 0;
    for (auto part = unsent.rbegin();
         part != unsent.rend() && count < parts.size() && offered < most; ++part) {
      const size_t size = std::min(part->size(), most - offered);
      parts[count++] = {const_cast<std::byte*>(part->data()), size};
      if (tunnel_) tunnel_->write(part->first(size));
      offered += size;
    }
    const size_t taken = tunnel_ ? offered : send(std::span(parts).first(count));
    for (size_t left = taken; left > 0;) {
      const size_t size = std::min(left, unsent.back().size());
      left -= size;
      unsent.back() = unsent.back().subspan(size);
      if (unsent.back().empty()) unsent.pop_back();
    }
    if (unsent.empty()) frames_.pop_front();
    if (taken < offered) return;
    allowance -= offered;
  }
}

void Outbox::open(int descriptor, std::shared_ptr<Tunnel> tunnel) {
  const std::lock_guard lock(mutex_);
  descriptor_ = descriptor;
  tunnel_ = std::move(tunnel);
}

// A tunnel may have words of its own to send.
Outbox::Status Outbox::resume() {
  const std::lock_guard lock(mutex_);
  if (status_.state == State::kWaiting || status_.state == State::kEmpty) write();
  return status_;
}

void Outbox::seal() {
  const std::lock_guard lock(mutex_);
  sealed_ = true;
}

void Outbox::close() {
  const std::lock_guard lock(mutex_);
  sealed_ = true;
  frames_.clear();
}

}  // namespace flotilla::net
