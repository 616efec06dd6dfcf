// Checkpoints on disk. docs/recovery.md describes their files.
//
// Each holder of parameters writes a part into a hidden folder. One process then adds the manifest
// and renames the folder, so a checkpoint is whole or is not there.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/pulse.h"
#include "checkpoint/ledger_file.h"
#include "checkpoint/safetensors.h"
#include "table/piece.h"

namespace flotilla::checkpoint {

struct PartFile {
  FileSum sum;
  table::ShardSet shards;
  bool has_rows = false;
  bool has_blocks = false;
  bool is_delta = false;  // It has only what has changed in its shards' tables since the base.
};

struct Manifest {
  // It also checks the files' sizes. Throws as `read_sealed` does.
  static Manifest read(const Path& folder, const Storage& storage = *local_storage());
  // "step-00000120"
  std::string name() const;
  // Of all parts.
  uint64_t bytes() const;
  // It tells this checkpoint from another of its name.
  std::string fingerprint() const;
  // The shards for whose rows it needs its base.
  table::ShardSet delta_shards() const;

  StoredLedger trained;
  uint64_t data_files = 0;
  uint64_t data_bytes = 0;
  uint64_t data_sample = 0;  // A hash of some of those.
  double loss = 0;           // Both over the last few seconds before the cut.
  double examples_per_second = 0;
  std::vector<std::string> parameters;  // Pieces know them by their numbers here.
  std::vector<PartFile> parts;
  std::string fit;  // As `data::fit_text` has it.
  // Unless it is whole: the checkpoint before it, and how many deltas there are down to a whole
  // one.
  std::string base;
  std::string base_fingerprint;
  uint64_t depth = 0;
};

struct Retention {
  // The names of those that stay, with their bases.
  std::set<std::string> choose(const std::vector<Manifest>& oldest_first) const;

  size_t last = 1;    // With more than one, two whole ones stay.
  size_t passes = 0;  // The ends of so many stay too, and that of the last one that was not held.
};

Path part_path(const Path& folder, size_t part);

// Calls `visit` for each piece. Throws Damaged, which may be after some that were not as written.
void read_part(const Path& folder, const Manifest& manifest, size_t part, Pulse& pulse,
               const std::function<void(const table::Piece&)>& visit,
               const Storage& storage = *local_storage());

// A checkpoint's manifest, and then those of its bases. Throws Damaged, naming any gap.
std::vector<Manifest> read_chain(const Path& folder, const Storage& storage = *local_storage());

// Visits the pieces of the wanted parts, and before those the rows of `shards` in the bases. A
// piece counts only for the shards that come with it. Throws Damaged.
void read_checkpoint(const Path& folder, const std::function<bool(const PartFile&)>& is_wanted,
                     const table::ShardSet& shards, Pulse& pulse,
                     const std::function<void(const table::Piece&, const table::ShardSet&)>& visit,
                     const Storage& storage = *local_storage());

// The checkpoints in a run's folder of them, oldest first.
std::vector<Path> list_checkpoints(const Path& checkpoints);

// Puts an unfinished save in place of a folder, if there is one. Returns the unfinished save that
// the old one then is.
Path replace_folder(const Path& staging, const Path& folder);

// Commits the parts in `staging`, and then removes the earlier checkpoints that are not to stay.
// Those named in `damaged` do not count, and stay until they are older than all that do.
void commit_checkpoint(const Path& staging, const Manifest& manifest, Retention retention,
                       const std::set<std::string>& damaged, Pulse& pulse);
// Removes a folder so that a crash leaves no half of it in view.
void discard(const Path& folder, Pulse& pulse);

// The saves in a folder that have failed, or are under way.
std::vector<Path> list_unfinished(const Path& folder);
void remove_unfinished(const std::vector<Path>& saves, Pulse& pulse);

// A name for a staging folder.
std::string unfinished_name(const std::string& id);

}  // namespace flotilla::checkpoint
