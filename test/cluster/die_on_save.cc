// Preloaded into a daemon, it kills the process when that makes a folder to save something in.
#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <string_view>

extern "C" int mkdir(const char* path, mode_t mode) noexcept {
  if (std::string_view(path).find(".unfinished-") != std::string_view::npos) std::raise(SIGKILL);
  return ::mkdirat(AT_FDCWD, path, mode);
}
