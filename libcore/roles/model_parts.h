// How a node's share of the parameters is loaded and saved.
#pragma once

#include <memory>

#include "checkpoint/model_folder.h"
#include "checkpoint/part_writer.h"
#include "roles/work.h"

namespace flotilla::roles {

// What gives weights their meaning, and does not show in their names or shapes.
config::Value meaning_of(const Job& job);
// That of `trainer.init_from`, as `data::fit_text` has it. Empty with no such model.
std::string first_fit(const Job& job, Pulse& pulse);

// The model that `trainer.init_from` names. Throws InputError unless it has the job's parameters,
// and its inputs and outputs mean what the job's do.
checkpoint::SavedModel open_first_model(const Job& job, Pulse& pulse);

// Loads the run's own model if that is the origin, or else the first model if the job names one.
void load_part(Assignment& own, table::Store& store, wire::Origin origin);
std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store,
                                            const wire::SaveT& task);

// Visits the pieces of those parts of a checkpoint that are wanted. Throws `checkpoint::Damaged`.
void read_checkpoint(Assignment& own, const std::string& name,
                     const std::function<bool(const checkpoint::PartFile&)>& is_wanted,
                     const std::function<void(const table::Piece&)>& visit);
// A writer that tells the scheduler how it ends, for a holder of so many bytes.
std::unique_ptr<checkpoint::PartWriter> write_checkpoint(Assignment& own,
                                                         const wire::SnapshotT& task,
                                                         uint64_t bytes);

}  // namespace flotilla::roles
