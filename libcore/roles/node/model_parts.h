// How a node's share of the parameters is loaded and saved.
#pragma once

#include <memory>

#include "checkpoint/model_folder.h"
#include "checkpoint/part_writer.h"
#include "roles/node/work.h"

namespace flotilla::roles {

// Adds what the node makes of `trainer.init_from`, if it can read that.
void describe_first_model(const Job& job, wire::ReadyT& ready);
// Loads the run's own model if that is the origin, or else what the job starts from. `mark` is as
// another node has described that.
void load_part(Assignment& own, table::Store& store, wire::Origin origin, const std::string& mark);
std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store,
                                            const wire::SaveT& task);

// As `checkpoint::read_checkpoint`, for one of the run's.
void read_checkpoint(Assignment& own, const std::string& name,
                     const std::function<bool(const checkpoint::PartFile&)>& is_wanted,
                     const table::ShardSet& shards,
                     const std::function<void(const table::Piece&, const table::ShardSet&)>& visit);
// A writer that tells the scheduler how it ends, for a holder of so many bytes.
std::unique_ptr<checkpoint::PartWriter> write_checkpoint(Assignment& own,
                                                         const wire::SnapshotT& task,
                                                         uint64_t bytes, bool is_delta = false);

}  // namespace flotilla::roles
