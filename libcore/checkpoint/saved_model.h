// How a saved model is read. A delta is read with all that it rests on.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/model_files.h"
#include "table/piece.h"

namespace flotilla::checkpoint {

// All throw InputError for a model that is missing or damaged.
struct ModelManifest {
  // Of a model's folder, or of the model in a run's.
  static ModelManifest read(Path folder, const Storage& storage = *local_storage());
  void verify(const Storage& storage, Pulse& pulse) const;
  Path job_file() const { return folder / kModelJob; }

  Path folder;
  std::string digest;
  uint64_t table_rows = 0;
  Edition edition;
  std::vector<Parameter> parameters;
  std::vector<std::pair<std::string, FileSum>> files;
};

// A model whose files have been checked against their manifests.
class SavedModel {
 public:
  SavedModel(Path folder, Pulse& pulse, std::shared_ptr<const Storage> storage = local_storage());

  const ModelManifest& manifest() const { return chain_[0]; }
  Path job_file() const { return manifest().job_file(); }
  // Of its own files.
  uint64_t bytes() const;

  // Visits every dense block and every row once, with no state. The layout must have the model's
  // parameters. With a table's number, it visits only that one's rows.
  void read(const Layout& layout, Pulse& pulse,
            const std::function<void(const table::Piece&)>& visit,
            std::optional<size_t> only_table = std::nullopt) const;
  // Sets the weights of the store's shards.
  void load(table::Store& store, Pulse& pulse) const;

 private:
  void check_parameters(const Layout& layout) const;
  void read_table(const Layout& layout, size_t number,
                  const std::function<void(const table::Piece&)>& visit) const;

  std::shared_ptr<const Storage> storage_;
  std::vector<ModelManifest> chain_;  // Its own first, and a whole model last.
};

}  // namespace flotilla::checkpoint
