#pragma once

#include <vector>

#include "data/dataset.h"
#include "roles/plan.h"

namespace flotilla::roles {

// The data files of a job on this host, with the training files first.
struct JobFiles {
  // Finds them, and counts nothing.
  explicit JobFiles(const data::DataOptions& options);

  // These need the files' rows to have been counted.
  data::Dataset training() const;
  data::Dataset evaluation() const;
  RowCounts rows() const { return {training().rows(), evaluation().rows()}; }

  std::vector<data::DataFile> all;
  size_t train_files = 0;
};

}  // namespace flotilla::roles
