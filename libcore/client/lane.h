#pragma once

#include "client/desk.h"

namespace flotilla::client {

// A worker whose one lane takes its steps from a program. A call stays at the desk until it has had
// its whole effect, so a new formation takes up what the last left undone.
std::unique_ptr<roles::Work> make_lane_work(roles::Assignment& assignment, Desk& desk);

}  // namespace flotilla::client
