#pragma once

#include <thread>

#include "client/client.h"
#include "client/desk.h"

namespace flotilla::client {

// The thread on which a program's node runs, and where there is no cluster its scheduler too.
class Host {
 public:
  // Throws InputError if the variables or the job are wrong.
  explicit Host(const Options& options);
  ~Host();

  Desk& desk() const { return *desk_; }
  // Whether the end of the job would save a model that nobody can use.
  bool keeps_nothing() const { return !scratch_.empty(); }
  // Unless the job has ended, the node leaves.
  void stop();

 private:
  const std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
  Path scratch_;
  std::once_flag stopping_;
  std::thread thread_;
};

}  // namespace flotilla::client
