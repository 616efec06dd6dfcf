// What the client library throws. Each message names the cause and the fix.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace flotilla::client {

// The cluster is lost, the job has ended, or a disk has failed.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument, the job, the environment or a stored file is wrong.
class BadInput : public Failure {
 public:
  using Failure::Failure;
};

// Parameters were lost with no replica, and are now those of a checkpoint. The client can go on,
// from `Client::step`.
class Rewound : public Failure {
 public:
  using Failure::Failure;
};

}  // namespace flotilla::client
