// What bare TCP can do between two processes, on sockets set up as Flotilla's are.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/error.h"
#include "partner.h"
#include "parts.h"
#include "tensor/buffer.h"
#include "timing.h"

namespace flotilla::bench {
namespace {

struct Exchange {
  size_t request_bytes;
  size_t reply_bytes;
};

auto checked(auto result) {
  if (result < 0) throw Error("a socket failed: {}", system_message(errno));
  return result;
}

class Socket {
 public:
  static Socket answer(Partner::Line line) {
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    const int listener = checked(::socket(AF_INET, SOCK_STREAM, 0));
    checked(::bind(listener, reinterpret_cast<sockaddr*>(&address), size));
    checked(::listen(listener, 1));
    checked(::getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size));
    line.tell(ntohs(address.sin_port));
    return Socket(checked(::accept(listener, nullptr, nullptr)));
  }

  static Socket call(Partner::Line line) {
    sockaddr_in address = loopback(line.hear());
    const int descriptor = checked(::socket(AF_INET, SOCK_STREAM, 0));
    checked(::connect(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address));
    return Socket(descriptor);
  }

  void send(size_t bytes) { checked(::send(descriptor_, out_.data(), bytes, MSG_NOSIGNAL)); }
  void receive(size_t bytes) {
    const ssize_t got = checked(::recv(descriptor_, in_.data(), bytes, MSG_WAITALL));
    if (static_cast<size_t>(got) < bytes) throw Error("the connection closed");
  }

 private:
  static sockaddr_in loopback(uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  explicit Socket(int descriptor) : descriptor_(descriptor) {
    const int on = 1;
    ::setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ::setsockopt(descriptor_, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    in_.reset_to_zeros(kDenseBytes);
    out_.reset_to_zeros(kDenseBytes);
  }

  int descriptor_;
  Buffer<std::byte> in_;
  Buffer<std::byte> out_;
};

double seconds_of_exchanges(size_t turns, const std::vector<Exchange>& exchanges) {
  const Partner partner([&](Partner::Line line) {
    for (Socket socket = Socket::answer(line);;) {
      for (const Exchange& exchange : exchanges) {
        socket.receive(exchange.request_bytes);
        if (exchange.reply_bytes > 0) socket.send(exchange.reply_bytes);
      }
    }
  });
  Socket socket = Socket::call(partner.line());
  return median_seconds(turns, [&](size_t /*turn*/) {
    for (const Exchange& exchange : exchanges) {
      socket.send(exchange.request_bytes);
      if (exchange.reply_bytes > 0) socket.receive(exchange.reply_bytes);
    }
  });
}

}  // namespace

Figures stream() {
  return {{"bytes_per_second", kDenseBytes / seconds_of_exchanges(300, {{kDenseBytes, 0}})}};
}

// The bytes of a sparse pull, and then those of its push.
Figures echo() {
  constexpr size_t kIds = kKeys * sizeof(uint64_t);
  constexpr size_t kRows = kKeys * kWidth * sizeof(float);
  const double seconds = seconds_of_exchanges(2000, {{kIds, kRows}, {kIds + kRows, 1}});
  return {{"keys_per_second", kKeys / seconds}};
}

}  // namespace flotilla::bench
