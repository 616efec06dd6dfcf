#pragma once

#include <future>
#include <memory>
#include <thread>

#include "base/queue.h"
#include "roles/node/work.h"

namespace flotilla::roles {

// Performs a node's tasks in order. The node's main thread calls it, and never waits for a task.
class WorkThread {
 public:
  // The thread shares `own`, and so keeps it alive if it has to be left behind.
  WorkThread(wire::Role role, std::shared_ptr<Assignment> own);

  // Says, now or once the work has been prepared, whether it is ready.
  void announce();
  // A task, Hold or Met.
  void take(cluster::Message message);
  bool has_task() const;
  // With no scheduler to pause it, a formation that is training goes on to the end.
  void go_on_alone();
  // Leaves the thread behind if it has not ended in time.
  void stop(double patience_seconds);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::thread thread_;
  uint64_t formation_ = 0;
  uint64_t limit_ = 0;
  bool is_training_ = false;
};

}  // namespace flotilla::roles
