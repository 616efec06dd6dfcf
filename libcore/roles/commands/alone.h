#pragma once

#include "cluster/environment.h"
#include "roles/node/node.h"

namespace flotilla::roles {

// The whole job in one process: a scheduler, a pserver and a worker on threads, which meet over
// local sockets and run the code that a cluster runs.
Verdict run_alone(const JobArguments& arguments, const cluster::Watching& watching,
                  const std::shared_ptr<Guest>& guest = nullptr);

}  // namespace flotilla::roles
