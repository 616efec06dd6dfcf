#include "launch/child.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "base/host.h"

namespace flotilla::launch {
namespace {

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> result(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), result.begin(), [](auto& s) { return s.data(); });
  return result;
}

}  // namespace

Child::Child(Options options) {
  if (options.program.has_parent_path() && ::access(options.program.c_str(), X_OK) != 0)
    throw_file_error("run", options.program, errno);
  options.arguments.insert(options.arguments.begin(), options.program);
  const std::vector<char*> arguments = pointers(options.arguments);
  const std::vector<char*> environment = pointers(options.environment);
  if (options.captured) capture_ = ::memfd_create("stderr", MFD_CLOEXEC);
  std::array<int, 2> ends{-1, -1};
  if (options.script && ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error("cannot start {}: {}", options.program.string(), system_message(errno));
  input_ = ends[0];
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw Error("cannot start {}: {}", options.program.string(), system_message(errno));
  if (pid_ > 0) {
    if (!options.script) return;
    ::close(ends[1]);
    tell(*options.script);
    return;
  }

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (capture_ >= 0) ::dup2(capture_, STDERR_FILENO);
  if (options.script) {
    ::setsid();
    ::dup2(ends[1], STDIN_FILENO);
    ::dup2(capture_, STDOUT_FILENO);
  }
  if (::getppid() == parent) ::execvpe(arguments[0], arguments.data(), environment.data());
  ::_exit(kNotFound);
}

Child::~Child() {
  send_signal(SIGKILL);
  if (!ended_) ::waitpid(pid_, nullptr, 0);
  if (capture_ >= 0) ::close(capture_);
  if (input_ >= 0) ::close(input_);
}

void Child::tell(std::string_view text) const {
  ::send(input_, text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool Child::has_ended() {
  while (!ended_ && ::waitpid(pid_, &status_, WNOHANG | WUNTRACED | WCONTINUED) == pid_) {
    frozen_since_ = WIFSTOPPED(status_) ? std::optional(monotonic_seconds()) : std::nullopt;
    ended_ = WIFEXITED(status_) || WIFSIGNALED(status_);
  }
  return ended_;
}

double Child::frozen_seconds() const {
  return frozen_since_ ? monotonic_seconds() - *frozen_since_ : 0;
}

int Child::fatal_signal() const {
  return ended_ && WIFSIGNALED(status_) ? WTERMSIG(status_) : 0;
}

void Child::send_signal(int signal) {
  if (!has_ended()) ::kill(pid_, signal);
}

std::optional<int> Child::exit_code() const {
  if (!ended_ || !WIFEXITED(status_)) return std::nullopt;
  return WEXITSTATUS(status_);
}

std::string Child::describe_end() const {
  if (const auto code = exit_code()) return fmt::format("exited with status {}", *code);
  return "was ended by " + signal_name(WTERMSIG(status_));
}

std::string Child::last_words() const {
  constexpr off_t kMostBytes = 8192;
  std::string words(kMostBytes, '\0');
  const off_t start = std::max<off_t>(0, ::lseek(capture_, 0, SEEK_END) - kMostBytes);
  const ssize_t count = ::pread(capture_, words.data(), words.size(), start);
  words.resize(static_cast<size_t>(std::max<ssize_t>(0, count)));
  return words;
}

}  // namespace flotilla::launch
