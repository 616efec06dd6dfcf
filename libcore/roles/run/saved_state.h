// The folders that a program saves to and loads from: a whole checkpoint, with its job.
#pragma once

#include "roles/job/job.h"

namespace flotilla::roles {

// It replaces an earlier save, and nothing else.
void save_state(const Path& checkpoint, const Job& job, const Path& folder, Pulse& pulse);
// Throws InputError unless the job's parameters and optimizers can take it.
checkpoint::Manifest read_state(const Path& folder, const Job& job);
// Checks its parts, and links or copies them.
void stage_state(const Path& folder, const checkpoint::Manifest& manifest, const Path& staging,
                 Pulse& pulse);

}  // namespace flotilla::roles
