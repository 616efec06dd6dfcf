#include "nccl/link.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "runtime/process.h"

namespace stand_in {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Header {
  Shape shape;
  uint64_t payload_bytes;
};

template <class Action>
Descriptor open_socket(const std::string& name, const Action& action) {
  Descriptor opened(socket(AF_UNIX, SOCK_STREAM | kFlags, 0));
  if (!opened) die("cannot open a socket for NCCL");
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int result = action(opened.get(), reinterpret_cast<const sockaddr*>(&address),
                            offsetof(sockaddr_un, sun_path) + 1 + length);
  return result == 0 ? std::move(opened) : Descriptor();
}

template <class T>
T read_at(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

}  // namespace

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Descriptor listen_at(const std::string& name) {
  return open_socket(name, [](int socket, const sockaddr* address, socklen_t length) {
    return bind(socket, address, length) == 0 ? listen(socket, SOMAXCONN) : -1;
  });
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor(accept4(listener.get(), nullptr, nullptr, kFlags));
}

Descriptor connect_to(const std::string& name) {
  return open_socket(name, connect);
}

void Link::post(const Shape& shape, std::span<const char> payload) {
  const Header header{shape, payload.size()};
  const size_t at = posted_.empty() ? sizeof(uint64_t) : posted_.size();
  posted_.resize(at + sizeof header);
  std::memcpy(posted_.data() + at, &header, sizeof header);
  posted_.insert(posted_.end(), payload.begin(), payload.end());
}

void Link::flush() {
  if (posted_.empty()) return;
  const uint64_t length = posted_.size();
  std::memcpy(posted_.data(), &length, sizeof length);
  outgoing_.push_back(std::exchange(posted_, {}));
  write_some();
}

void Link::pump() {
  if (descriptor() < 0) return;
  write_some();
  std::array<char, 64 << 10> piece;
  ssize_t count = 0;
  while ((count = recv(socket_.get(), piece.data(), piece.size(), 0)) > 0) {
    incoming_.insert(incoming_.end(), piece.begin(), piece.begin() + count);
  }
  broken_ = count == 0 || (errno != EAGAIN && errno != EINTR);
  unpack();
}

std::vector<Message> Link::take_arrivals() {
  return std::exchange(arrivals_, {});
}

void Link::shut() {
  if (socket_) shutdown(socket_.get(), SHUT_RDWR);
  broken_ = true;
}

void Link::write_some() {
  while (!outgoing_.empty()) {
    const std::vector<char>& frame = outgoing_.front();
    const ssize_t count =
        send(socket_.get(), frame.data() + written_, frame.size() - written_, MSG_NOSIGNAL);
    if (count < 0) return;
    written_ += count;
    if (written_ < frame.size()) continue;
    outgoing_.pop_front();
    written_ = 0;
  }
}

void Link::unpack() {
  while (incoming_.size() >= sizeof(uint64_t)) {
    const auto length = read_at<uint64_t>(incoming_.data());
    if (incoming_.size() < length) return;
    for (const char* at = incoming_.data() + sizeof length; at < incoming_.data() + length;) {
      const auto header = read_at<Header>(at);
      at += sizeof header;
      arrivals_.push_back({header.shape, {at, at + header.payload_bytes}});
      at += header.payload_bytes;
    }
    incoming_.erase(incoming_.begin(), incoming_.begin() + length);
  }
}

}  // namespace stand_in
