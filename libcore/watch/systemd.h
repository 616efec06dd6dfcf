#pragma once

#include <string>

namespace flotilla::watch {

// Sends a line of the sd_notify protocol. It does nothing with no socket.
void notify_systemd(const std::string& socket, const std::string& line);

}  // namespace flotilla::watch
