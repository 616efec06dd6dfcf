// A user's shell command, as a stream.
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <exception>
#include <utility>
#include <vector>

#include "base/text.h"
#include "input/stream.h"

namespace flotilla::input {
namespace {

// The ends of a pipe or a pair of sockets: this process's, and the command's.
struct Ends {
  Ends() = default;
  Ends(const Ends&) = delete;
  ~Ends() {
    close(0);
    close(1);
  }
  void close(size_t end) {
    if (both[end] >= 0) ::close(std::exchange(both[end], -1));
  }

  std::array<int, 2> both{-1, -1};
};

// The cluster's secrets are no business of the command's.
std::vector<char*> inherited_variables() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("MS_CLUSTER_TOKEN")) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

class CommandStream final : public Stream {
 public:
  CommandStream(const char* key, const std::string& command, const std::string& path,
                std::unique_ptr<Stream> input, const Patience& patience)
      : title_(fmt::format("{} {} on {}", key, quote(command), path)),
        is_pipeline_(command.find('|') != std::string::npos),
        input_(std::move(input)),
        patience_(patience) {
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, in_.both.data()) != 0 ||
        ::pipe2(out_.both.data(), O_CLOEXEC) != 0 || ::pipe2(errors_.both.data(), O_CLOEXEC) != 0)
      throw Error("cannot start {}: {}", title_, system_message(errno));
    spawn(command, path);
    for (Ends* ends : {&in_, &out_, &errors_}) ends->close(1);
    if (!input_) in_.close(0);
  }

  // With all that it has started.
  ~CommandStream() override {
    ::kill(-pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

 private:
  // A group of its own keeps a terminal's Ctrl-C from it while the job saves.
  void spawn(const std::string& command, const std::string& path) {
    std::vector<std::string> words{"/bin/bash", "-o", "pipefail", "-c", command, "flotilla", path};
    if (::access("/bin/bash", X_OK) != 0) words = {"/bin/sh", "-c", command, "flotilla", path};
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    // A file on disk is its input itself, which it may open again as /dev/stdin.
    if (input_ && input_->access() == Access::kRandom) {
      ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, path.c_str(), O_RDONLY, 0);
      input_.reset();
    } else {
      ::posix_spawn_file_actions_adddup2(&files, in_.both[1], STDIN_FILENO);
    }
    ::posix_spawn_file_actions_adddup2(&files, out_.both[1], STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&files, errors_.both[1], STDERR_FILENO);
    ::posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t all;
    ::sigfillset(&all);
    ::posix_spawnattr_setsigdefault(&attributes, &all);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    const int error = ::posix_spawn(&pid_, arguments[0], &files, &attributes, arguments.data(),
                                    inherited_variables().data());
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
    if (error != 0) throw Error("cannot start {}: {}", title_, system_message(error));
  }

  void feed() {
    if (unsent_.empty()) {
      unsent_.resize(64 << 10);
      unsent_.resize(input_->read(unsent_));
    }
    const ssize_t sent =
        ::send(in_.both[0], unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (unsent_.empty() || (sent < 0 && errno != EAGAIN && errno != EINTR)) return in_.close(0);
    unsent_.erase(0, static_cast<size_t>(std::max<ssize_t>(0, sent)));
  }

  void take_errors() {
    constexpr size_t kKeptBytes = 300;
    std::array<char, 65536> piece{};
    const ssize_t count = ::read(errors_.both[0], piece.data(), piece.size());
    if (count <= 0) return errors_.close(0);
    last_words_.append(piece.data(), static_cast<size_t>(count));
    last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kKeptBytes));
  }

  // Throws unless it has succeeded or is still running. It is left to be reaped, so that its number
  // stays its group's.
  bool has_ended() const {
    constexpr int kReaderHasGone = 128 + SIGPIPE;  // As `zcat | head` ends.
    siginfo_t end{};
    ::waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_pid == 0) return false;
    const bool has_exited = end.si_code == CLD_EXITED;
    if (has_exited && (end.si_status == 0 || (is_pipeline_ && end.si_status == kReaderHasGone)))
      return true;
    throw InputError("{} {}{}; mend the command or the file", title_,
                     has_exited ? fmt::format("exited with status {}", end.si_status)
                                : "was ended by " + signal_name(end.si_status),
                     trim(last_words_).empty() ? "" : ": " + printable(trim(last_words_)));
  }

  size_t fetch(std::span<char> into) override {
    for (const double since = monotonic_seconds();
         monotonic_seconds() - since < patience_.seconds;) {
      patience_.check();
      const bool is_over = out_.both[0] < 0;
      std::array<pollfd, 3> ends{
          {{in_.both[0], POLLOUT}, {errors_.both[0], POLLIN}, {out_.both[0], POLLIN}}};
      ::poll(ends.data(), ends.size(), is_over ? 1 : 50);
      if (ends[0].revents != 0) feed();
      if (ends[1].revents != 0) take_errors();
      if (is_over && ends[1].revents == 0 && has_ended()) return 0;
      if (ends[2].revents == 0) continue;
      const ssize_t count = ::read(out_.both[0], into.data(), into.size());
      patience_.beat();
      if (count > 0) return static_cast<size_t>(count);
      if (count == 0) out_.close(0);
    }
    throw Error("{} has given nothing for {:.3g} s; mend it, or raise cluster.progress_timeout",
                title_, patience_.seconds);
  }

  const std::string title_;
  const bool is_pipeline_;
  std::unique_ptr<Stream> input_;
  const Patience& patience_;
  Ends in_;
  Ends out_;
  Ends errors_;
  pid_t pid_ = 0;
  std::string unsent_;
  std::string last_words_;
};

}  // namespace

std::unique_ptr<Stream> run_command(const char* key, const std::string& command,
                                    const std::string& path, std::unique_ptr<Stream> input,
                                    const Patience& patience) {
  return std::make_unique<CommandStream>(key, command, path, std::move(input), patience);
}

}  // namespace flotilla::input
