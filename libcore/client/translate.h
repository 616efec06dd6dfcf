#pragma once

#include "base/error.h"
#include "client/errors.h"

namespace flotilla::client {

// Runs an action, and turns the core's errors into the library's.
template <class Action>
auto translated(const Action& action) try {
  return action();
} catch (const InputError& error) {
  throw BadInput(error.what());
} catch (const Error& error) {
  throw Failure(error.what());
}

}  // namespace flotilla::client
