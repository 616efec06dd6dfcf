#pragma once

#include "roles/job/job.h"

namespace flotilla::roles {

// Throws InputError if keys of different sections do not go together. `source` is the job as it was
// written.
void check_conflicts(const Job& job, const config::Value& source);

}  // namespace flotilla::roles
