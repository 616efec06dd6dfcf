// How a node's share of the parameters gets its first values, and is saved.
#pragma once

#include <memory>

#include "checkpoint/model_folder.h"
#include "roles/work.h"

namespace flotilla::roles {

// The model that `trainer.init_from` names. Throws InputError unless it has the job's parameters,
// and its inputs and outputs mean what the job's do.
checkpoint::SavedModel open_first_model(const Job& job, Pulse& pulse);

// Loads the run's own model if that is `trained`, or else the first model if the job names one.
void load_part(Assignment& own, table::Store& store, bool trained);
std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store, size_t number);

}  // namespace flotilla::roles
