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
  // It tells these files from any others.
  std::string fingerprint() const;
  // The pass after which it was published, or else its digest.
  const std::string& version() const { return edition.pass.empty() ? digest : edition.pass; }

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
  // Of what it rests on, that which `earlier` has too is not checked again.
  SavedModel(Path folder, Pulse& pulse, std::shared_ptr<const Storage> storage = local_storage(),
             const SavedModel* earlier = nullptr);

  const ModelManifest& manifest() const { return chain_[0]; }
  const std::vector<ModelManifest>& chain() const { return chain_; }
  Path job_file() const { return manifest().job_file(); }
  // Of its own files.
  uint64_t bytes() const;

  // Visits every dense block and every row once, with no state. The layout must have the model's
  // parameters. With a table's number, it visits only that one's rows.
  void read(const Layout& layout, Pulse& pulse,
            const std::function<void(const table::Piece&)>& visit,
            std::optional<size_t> only_table = std::nullopt) const;
  // As the layout has them, with its gaps.
  Buffer<float> read_dense(const Layout& layout) const;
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
