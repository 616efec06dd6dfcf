#include "partner.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/error.h"

namespace flotilla::bench {

void Partner::Line::tell(uint16_t port) const {
  if (::send(descriptor, &port, sizeof port, MSG_NOSIGNAL) < 0) throw Error("the partner has gone");
}

uint16_t Partner::Line::hear() const {
  uint16_t port = 0;
  if (::recv(descriptor, &port, sizeof port, MSG_WAITALL) <= 0) throw Error("the partner has gone");
  return port;
}

Partner::Partner(const std::function<void(Line)>& play) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0) child_ = ::fork();
  if (ends[0] == ends[1] || child_ < 0) throw Error("cannot fork: {}", system_message(errno));
  line_ = {ends[child_ == 0 ? 1 : 0]};
  ::close(ends[child_ == 0 ? 0 : 1]);
  if (child_ > 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    play(line_);
  } catch (const std::exception& error) {
    fmt::print(stderr, "the partner failed: {}\n", error.what());
  }
  std::_Exit(0);
}

Partner::~Partner() {
  ::kill(child_, SIGKILL);
  ::waitpid(child_, nullptr, 0);
  ::close(line_.descriptor);
}

}  // namespace flotilla::bench
