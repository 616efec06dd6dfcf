#pragma once

#include <functional>
#include <memory>

#include "checkpoint/saved_model.h"
#include "table/store.h"

namespace flotilla::checkpoint {

// A saved model's rows, where they lie in its files. Only an index is in memory, of 12 bytes a row.
// It never changes, so threads share it.
class MappedTables {
 public:
  // Some neighbouring rows of a table, or ids that a delta has removed.
  struct Stretch {
    std::span<const uint64_t> ids;
    std::vector<const float*> weights;  // For each of the table's parameters. None if removed.
  };
  struct Row {
    explicit operator bool() const { return stretch != nullptr && !stretch->weights.empty(); }
    uint64_t id() const { return stretch->ids[number]; }

    const Stretch* stretch = nullptr;
    size_t number = 0;
  };

  // It shares what it can with `earlier`, which need not outlive it. The layout must.
  MappedTables(const SavedModel& model, const Layout& layout, Pulse& pulse,
               const MappedTables* earlier = nullptr);
  ~MappedTables();

  Row find(size_t table, uint64_t id) const;
  // `parameter` counts among those of the layout.
  std::span<const float> weights(Row row, size_t parameter) const;
  // By rising id.
  std::vector<Row> all_rows(size_t table) const;
  // As `Store::read_rows`, into zeros, which stay for an unknown id.
  void read_rows(table::Keys keys, float* rows) const;

 private:
  struct Folder;
  class Index;

  const Layout& layout_;
  std::vector<std::shared_ptr<const Folder>> folders_;  // As the model's chain.
  // For each table: that of the whole model, and one for all the deltas to it.
  std::shared_ptr<const std::vector<Index>> base_;
  std::vector<Index> changes_;
};

}  // namespace flotilla::checkpoint
