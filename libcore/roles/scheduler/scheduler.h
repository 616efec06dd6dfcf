// What a scheduler does from start to end.
#pragma once

#include <functional>

#include "cluster/environment.h"
#include "roles/job/job.h"
#include "roles/run/verdict.h"

namespace flotilla::roles {

// A worker in the scheduler's own process.
struct Company {
  std::function<void()> start = [] {};  // It is called once the port is open.
  std::function<bool()> has_left = [] { return false; };
  bool is_program = false;  // With its own loop.
};

// Runs a job to its end. It logs the outcome itself, so the verdict has no message.
Verdict run_scheduler(const JobArguments& arguments, const cluster::Environment& environment,
                      const Company& company = {});

}  // namespace flotilla::roles
