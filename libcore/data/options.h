// The `data` section of a job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/feature.h"
#include "data/label.h"
#include "input/options.h"

namespace flotilla::data {

using input::find_name;

struct DataOptions : input::Options {
  void declare(config::Section& section);
  // Checks the options against each other, and settles their spelling. `source` is the section as
  // it was written.
  void resolve(const config::Value& source);

  // What `data.features` says of a name, or else the defaults.
  Feature feature(const std::string& name) const;
  // Sets `features` from `described`.
  void write_features();
  size_t dense_width() const;
  // The name of each of an example's sparse cells. A history has one for each place in it.
  std::vector<std::string> sparse_cells() const;

  bool holds_out() const { return holdout > 0 || holdout_from; }
  // Whether readers tell held rows from the others, which are then numbered apart.
  bool filters_holdout() const {
    return holds_out() && (holdout_by || stream || local || keep_negatives < 1);
  }
  bool splits_rows() const { return holds_out() && !filters_holdout(); }
  const config::Paths& evaluation_paths() const { return filters_holdout() ? train : eval; }
  // How many bad rows may be skipped in data of `rows` rows.
  uint64_t bad_row_limit(uint64_t rows) const;

  config::Paths train;
  config::Paths eval;
  double holdout = 0;
  std::optional<std::string> holdout_by;
  std::optional<std::string> holdout_from;
  std::vector<std::string> missing;
  LabelOptions label;
  config::Value labels;
  std::optional<std::string> weight;
  double keep_negatives = 1;
  config::Names dense;
  config::Names sparse;
  config::Value features;
  std::optional<std::string> time_format;
  int64_t max_ids = 10000;
  std::optional<std::string> id;
  std::optional<std::string> content;
  Transform dense_transform = Transform::kLog;
  bool in_memory = false;
  bool stream = false;
  bool local = false;
  int64_t max_bad_rows = 0;
  double max_bad_fraction = 0;

  // What `resolve` found.
  std::vector<LabelOptions> tasks;
  std::map<std::string, Feature> described;  // By name, in lower case.
};

// The Markdown reference of the entries of `features` and `labels`.
std::string entry_reference();

}  // namespace flotilla::data
