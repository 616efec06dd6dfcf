// What a pserver or a worker does from start to end.
#pragma once

#include "cluster/environment.h"
#include "roles/job/job.h"
#include "roles/run/verdict.h"

namespace flotilla::roles {

class Guest;

// Joins the scheduler and does its tasks until it says stop, or is lost. The calling thread only
// talks to the scheduler, so heartbeats go on whatever the work does. If the work is stuck, its
// thread is left behind, and the process should end.
Verdict run_node(wire::Role role, const JobArguments& arguments,
                 const cluster::Environment& environment,
                 const std::shared_ptr<Guest>& guest = nullptr);

}  // namespace flotilla::roles
