#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace flotilla::launch {

// A child process. It is killed when this object goes, and when its parent dies.
class Child {
 public:
  struct Options {
    Path program;  // With no folder, it is looked for on PATH.
    std::vector<std::string> arguments;
    std::vector<std::string> environment;  // "NAME=value"
    bool captured = false;                 // Whether its standard error is kept and not shown.
    // If set, it reads this and then what it is told, its output is captured too, and a terminal's
    // signals do not reach it.
    std::optional<std::string> script;
  };

  static constexpr int kNotFound = 127;  // The exit code of one that could not be run.

  explicit Child(Options options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Whether it has ended. It does not wait.
  bool has_ended();
  void send_signal(int signal);
  void tell(std::string_view text) const;
  // For how long it has been stopped, as by SIGSTOP, when `has_ended` last looked.
  double frozen_seconds() const;

  // Unset while it runs, and if a signal ended it.
  std::optional<int> exit_code() const;
  // 0 unless a signal ended it.
  int fatal_signal() const;
  // "exited with status 1", "was ended by SIGKILL"
  std::string describe_end() const;
  // The end of what was captured.
  std::string last_words() const;
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  int capture_ = -1;
  int input_ = -1;
  bool ended_ = false;
  int status_ = 0;
  std::optional<double> frozen_since_;
};

}  // namespace flotilla::launch
