#include "roles/commands/alone.h"

#include <future>

#include "base/hash.h"
#include "roles/scheduler/scheduler.h"

namespace flotilla::roles {

Verdict run_alone(const JobArguments& arguments, const cluster::Watching& watching,
                  const std::shared_ptr<Guest>& guest) {
  const cluster::Environment environment{{{"@flotilla-" + random_hex(8)}, {random_hex(16)}}, 1, 0};
  cluster::Environment watched = environment;
  watched.watching = watching;
  std::future<void> worker;  // Its destructor waits for the node, which ends with the scheduler.
  const auto start = [&] {
    worker = std::async(std::launch::async,
                        [&] { run_node(wire::Role::Worker, {}, environment, guest); });
  };
  const auto has_left = [&] {
    return guest && worker.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  return run_scheduler(arguments, watched, {start, has_left, guest != nullptr});
}

}  // namespace flotilla::roles
