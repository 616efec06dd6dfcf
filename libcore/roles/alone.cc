#include "roles/alone.h"

#include <future>

#include "base/hash.h"
#include "roles/node.h"
#include "roles/scheduler.h"

namespace flotilla::roles {

Verdict run_alone(const JobArguments& arguments) {
  const cluster::Environment environment{.scheduler = {"@flotilla-" + random_hex(8)},
                                         .workers = 1,
                                         .servers = 0,
                                         .token = random_hex(16)};
  std::future<void> worker;  // Its destructor waits for the node, which ends with the scheduler.
  return run_scheduler(arguments, environment, [&] {
    worker = std::async(std::launch::async, [&] { run_node(wire::Role::Worker, {}, environment); });
  });
}

}  // namespace flotilla::roles
