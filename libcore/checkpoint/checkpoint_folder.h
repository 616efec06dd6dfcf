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
};

struct Manifest {
  // It also checks the files' sizes. Throws as `read_sealed` does.
  static Manifest read(const Path& folder, const Storage& storage = *local_storage());
  // "step-00000120"
  std::string name() const;
  // Of all parts.
  uint64_t bytes() const;

  StoredLedger trained;
  uint64_t data_files = 0;
  uint64_t data_bytes = 0;
  uint64_t data_sample = 0;  // A hash of some of those.
  double loss = 0;           // Both over the last few seconds before the cut.
  double examples_per_second = 0;
  std::vector<std::string> parameters;  // Pieces know them by their numbers here.
  std::vector<PartFile> parts;
};

Path part_path(const Path& folder, size_t part);

// Calls `visit` for each piece. Throws Damaged, which may be after some that were not as written.
void read_part(const Path& folder, const Manifest& manifest, size_t part, Pulse& pulse,
               const std::function<void(const table::Piece&)>& visit,
               const Storage& storage = *local_storage());

// The checkpoints in a run's folder of them, oldest first.
std::vector<Path> list_checkpoints(const Path& checkpoints);

// Puts an unfinished save in place of a folder, if there is one. Returns the unfinished save that
// the old one then is.
Path replace_folder(const Path& staging, const Path& folder);

// Commits the parts in `staging`, and then removes all but the last `keep` of the checkpoints up to
// this one. Those named in `damaged` do not count, and stay until they are older than all those.
void commit_checkpoint(const Path& staging, const Manifest& manifest, size_t keep,
                       const std::set<std::string>& damaged, Pulse& pulse);

// The saves in a folder that have failed, or are under way.
std::vector<Path> list_unfinished(const Path& folder);
void remove_unfinished(const std::vector<Path>& saves, Pulse& pulse);

// A name for a staging folder.
std::string unfinished_name(const std::string& id);

}  // namespace flotilla::checkpoint
