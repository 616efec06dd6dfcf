// Faults are exceptions that say what failed and how to fix it. Broken invariants abort.
#pragma once

#include <fmt/core.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace flotilla {

// A fault that may pass: a dead peer, a port in use, a full disk.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The job, the environment or the data is wrong, and a restart will not help.
class InputError : public Error {
 public:
  using Error::Error;
};

// Unwinds work that was told to stop. Whoever stopped it holds the cause.
class Cancelled : public Error {
 public:
  Cancelled() : Error("the work was cancelled") {}
};

// Aborts, in release builds too, unless `holds`.
void invariant(bool holds, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// The system's words for an errno value.
std::string system_message(int code);

}  // namespace flotilla
