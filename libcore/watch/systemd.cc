#include "watch/systemd.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>

namespace flotilla::watch {

void notify_systemd(const std::string& socket, const std::string& line) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (socket.empty() || socket.size() >= sizeof address.sun_path) return;
  socket.copy(address.sun_path, socket.size());
  if (socket[0] == '@') address.sun_path[0] = '\0';
  const int descriptor = ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return;
  // The first must arrive, and systemd's queue may be full when many daemons start.
  const timeval patience{.tv_sec = 1};
  ::setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  ::sendto(descriptor, line.data(), line.size(),
           MSG_NOSIGNAL | (line.starts_with("READY") ? 0 : MSG_DONTWAIT),
           reinterpret_cast<const sockaddr*>(&address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + socket.size()));
  ::close(descriptor);
}

}  // namespace flotilla::watch
