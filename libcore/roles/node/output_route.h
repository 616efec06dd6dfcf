#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/storage.h"
#include "net/security.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {

// How a node reaches the output folder: on its own disks, or else through the scheduler. Any thread
// may use it.
class OutputRoute {
 public:
  struct Way : OutputPaths {
    std::shared_ptr<const Storage> storage;
    bool is_direct = true;
  };
  struct Scheduler {
    net::Address address;
    net::Security security;
    Path folder;
    std::string mark;
  };

  // For each scheduler that the node joins. `own_pattern` is its own --output.
  void choose(Scheduler scheduler, const std::string& own_pattern, const Job& job);
  // The scheduler is lost, so what is on its way fails at once.
  void cut();
  Way way() const;

 private:
  mutable std::mutex mutex_;
  Way way_;
  std::shared_ptr<std::atomic<bool>> is_cut_;
};

}  // namespace flotilla::roles
