#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace flotilla::roles {

// A child process. It is killed when this object goes, and when its parent dies.
class Child {
 public:
  struct Options {
    Path program;
    std::vector<std::string> arguments;
    std::vector<std::string> environment;  // "NAME=value"
    bool captured = false;                 // Whether its standard error is kept and not shown.
  };

  explicit Child(Options options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Whether it has ended. It does not wait.
  bool has_ended();
  void send_signal(int signal);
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
  bool ended_ = false;
  int status_ = 0;
  std::optional<double> frozen_since_;
};

}  // namespace flotilla::roles
