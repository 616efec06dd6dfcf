// A run's summary.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"
#include "roles/verdict.h"
#include "train/metrics.h"

namespace flotilla::roles {

inline constexpr int kSummaryVersion = 1;

struct Summary {
  // Unset if there is no such file.
  static std::optional<Summary> read(const Path& file);
  void write(const Path& file) const;

  // A few lines for people.
  std::string text() const;

  std::optional<Verdict> verdict;  // Unset while the run is under way.
  uint64_t steps = 0;
  uint64_t examples = 0;
  uint64_t bad_training_rows = 0;
  uint64_t bad_evaluation_rows = 0;
  double examples_per_second = 0;
  train::Evaluation evaluation;
  uint64_t table_rows = 0;
  std::string model_digest;  // Empty until the model is saved.
};

}  // namespace flotilla::roles
