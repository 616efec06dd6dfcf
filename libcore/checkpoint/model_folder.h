// How a model is saved. docs/model-format.md describes its files.
//
// Each holder of parameters writes its part into a staging folder. One process then joins the dense
// blocks, writes the manifest and renames the folder into place, so a model is whole or is not
// there.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/model_files.h"
#include "table/store.h"

namespace flotilla::checkpoint {

struct Part {
  FileSum tables;  // Of no bytes if the part has none.
  Digest digest;
  uint64_t table_rows = 0;
};

// Saves some of the store's shards. Throws InputError if a weight is not finite. With a period, of
// which the store must know what has expired, the tables have only its changes. The digest and the
// count of rows are always those of all.
Part save_part(table::Store& store, const table::ShardSet& shards, const Path& staging, size_t rank,
               Pulse& pulse, const Storage& storage = *local_storage(),
               std::optional<uint64_t> period = std::nullopt);

// `job` is the YAML from which the features and the graph can be built again.
void commit_model(const Path& staging, const Path& folder, const Layout& layout,
                  const std::string& job, const std::vector<Part>& parts, Pulse& pulse,
                  const Edition& edition = {});

// Its files are linked where the file system allows.
void copy_model(const Path& folder, const Path& copy, Pulse& pulse);

}  // namespace flotilla::checkpoint
