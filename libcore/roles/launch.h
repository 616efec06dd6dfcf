#pragma once

#include <cstddef>
#include <optional>

#include "cluster/environment.h"
#include "roles/job.h"
#include "roles/verdict.h"

namespace flotilla::roles {

// Runs a job on a cluster of child processes on this host, and leaves none of them running. The
// scheduler shows its progress and results. The verdict has a message only if the scheduler could
// not give one.
Verdict launch(const JobArguments& arguments, size_t workers, std::optional<size_t> servers,
               const cluster::Variables& variables);

}  // namespace flotilla::roles
