#pragma once

#include "checkpoint/model_folder.h"
#include "roles/job.h"

namespace flotilla::roles {

// The model that `trainer.init_from` names. Throws InputError unless it has the job's parameters,
// and its inputs and outputs mean what the job's do.
checkpoint::SavedModel open_first_model(const Job& job, Pulse& pulse);

}  // namespace flotilla::roles
