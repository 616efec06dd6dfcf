// The saved model. docs/model-format.md describes its files.
//
// Each holder of parameters writes its part into a staging folder. One process then joins the dense
// blocks, writes the manifest and renames the folder into place, so a model is whole or is not
// there.
#pragma once

#include <string>
#include <vector>

#include "base/pulse.h"
#include "checkpoint/safetensors.h"
#include "table/store.h"

namespace flotilla::checkpoint {

inline constexpr int kModelVersion = 1;

struct Part {
  FileSum tables;  // Of no bytes if the part has none.
  Digest digest;
  uint64_t table_rows = 0;
};

// Saves some of the store's shards. Throws InputError if a weight is not finite.
Part save_part(table::Store& store, const table::ShardSet& shards, const Path& staging, size_t rank,
               Pulse& pulse, const Storage& storage = *local_storage());

// `job` is the YAML from which the features and the graph can be built again.
void commit_model(const Path& staging, const Path& folder, const Layout& layout,
                  const std::string& job, const std::vector<Part>& parts, Pulse& pulse);

// Its files are linked where the file system allows.
void copy_model(const Path& folder, const Path& copy, Pulse& pulse);

// A model whose manifest has been read, and whose files have been checked against it.
class SavedModel {
 public:
  SavedModel(Path folder, Pulse& pulse, std::shared_ptr<const Storage> storage = local_storage());

  Path job_file() const;
  const std::string& digest() const { return digest_; }
  uint64_t table_rows() const { return table_rows_; }
  uint64_t bytes() const { return bytes_; }

  // Throws InputError unless the two have the same parameters.
  void check_parameters(const Layout& layout) const;
  // Checks that, and sets the weights of the store's shards.
  void load(table::Store& store, Pulse& pulse) const;

 private:
  Path folder_;
  std::shared_ptr<const Storage> storage_;
  std::string digest_;
  uint64_t table_rows_ = 0;
  uint64_t bytes_ = 0;
  std::vector<Parameter> parameters_;
  std::vector<std::string> table_files_;
};

}  // namespace flotilla::checkpoint
