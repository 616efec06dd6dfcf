// What a scheduler does from start to end.
#pragma once

#include <functional>

#include "cluster/environment.h"
#include "roles/job.h"
#include "roles/verdict.h"

namespace flotilla::roles {

// Runs a job to its end. It logs the outcome itself, so the verdict has no message.
// `on_listening` is called once its port is open.
Verdict run_scheduler(
    const JobArguments& arguments, const cluster::Environment& environment,
    const std::function<void()>& on_listening = [] {});

}  // namespace flotilla::roles
