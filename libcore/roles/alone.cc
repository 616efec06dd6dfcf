#include "roles/alone.h"

#include <future>

#include "base/hash.h"
#include "roles/node.h"
#include "roles/scheduler.h"

namespace flotilla::roles {

Verdict run_alone(const JobArguments& arguments, const cluster::Watching& watching) {
  const cluster::Environment environment{{{"@flotilla-" + random_hex(8)}, {random_hex(16)}}, 1, 0};
  cluster::Environment watched = environment;
  watched.watching = watching;
  std::future<void> worker;  // Its destructor waits for the node, which ends with the scheduler.
  return run_scheduler(arguments, watched, [&] {
    worker = std::async(std::launch::async, [&] { run_node(wire::Role::Worker, {}, environment); });
  });
}

}  // namespace flotilla::roles
