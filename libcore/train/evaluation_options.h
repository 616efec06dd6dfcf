// The `evaluation` section of a job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/recipe.h"
#include "graph/signature.h"

namespace flotilla::train {

// The names of the figures, in the order in which they are shown.
const std::vector<std::string>& figure_names();

struct EvaluationOptions {
  void declare(config::Section& section);
  // Checks the options against the model's tasks. `source` is the section as it was written.
  void resolve(const config::Value& source, const graph::Signature& signature);

  // For reading the rows that are evaluated. Their tags are the group, if any, and then the slices.
  data::Purpose purpose(data::Purpose::Rows rows, uint64_t seed) const;
  bool keeps_best() const { return keep_best.value_or(patience.has_value()); }

  std::optional<std::string> group_by;
  config::Names slices;
  bool weighted = true;
  int64_t recall_at = 10;
  std::optional<int64_t> every_steps;
  std::optional<int64_t> patience;
  std::optional<bool> keep_best;
  std::optional<std::string> metric;
  std::optional<std::string> task;
  double min_gain = 0;

  // What `resolve` found.
  std::string watched;
  size_t watched_task = 0;
};

}  // namespace flotilla::train
