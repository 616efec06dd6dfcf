#pragma once

#include <exception>
#include <string>

#include "schemas/control_generated.h"

namespace flotilla::roles {

// How a job, or one process's part in it, ended.
struct Verdict {
  static Verdict of(const std::exception& error, std::string node = "");
  static Verdict of(const wire::FailureT& failure, const std::string& sender);

  bool finished() const { return outcome == wire::Outcome::Finished; }
  wire::StopT stop() const { return {.outcome = outcome, .message = message}; }
  // Writes the message, if there is one, to the log.
  void log() const;

  wire::Outcome outcome = wire::Outcome::Finished;
  std::string message;
  std::string node;  // The one at fault.
};

// The name by which verdicts and logs know the scheduler.
inline constexpr const char* kScheduler = "scheduler";

}  // namespace flotilla::roles
