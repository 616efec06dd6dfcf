#include "roles/alone.h"

#include <future>

#include "base/hash.h"
#include "roles/node.h"
#include "roles/scheduler.h"

namespace flotilla::roles {

Verdict run_alone(const JobArguments& arguments) {
  const cluster::Environment environment{.scheduler = {"@flotilla-" + random_hex(8)},
                                         .workers = 1,
                                         .servers = 1,
                                         .token = random_hex(16)};
  const auto start = [&](wire::Role role) {
    return std::async(std::launch::async, [&, role] { run_node(role, {}, environment); });
  };
  // Their destructors wait for the nodes, which end when the scheduler does.
  std::future<void> server;
  std::future<void> worker;
  return run_scheduler(arguments, environment, [&] {
    server = start(wire::Role::Server);
    worker = start(wire::Role::Worker);
  });
}

}  // namespace flotilla::roles
