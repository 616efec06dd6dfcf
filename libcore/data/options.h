// The `data` section of a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/section.h"

namespace flotilla::data {

struct LabelOptions {
  // What the cell's text must become. The loss decides it.
  enum class Kind { kBinary, kClass, kNumber };

  std::string column = "label";
  std::vector<std::string> positive;
  std::vector<std::string> negative;
  std::optional<double> at_least;
  std::vector<std::string> classes;
  Kind kind = Kind::kBinary;
};

struct DataOptions {
  enum class Format { kAuto, kCsv, kTsv };
  enum class Transform { kLog, kNone };

  void declare(config::Section& section);
  // Checks the options against each other, and settles their spelling. `source` is the section as
  // it was written.
  void resolve(const config::Value& source);

  // Only training rows are dumped, so no other file needs the columns of `id` and `content`.
  DataOptions untagged() const;
  // How many bad rows may be skipped in data of `rows` rows.
  uint64_t bad_row_limit(uint64_t rows) const;

  Format format = Format::kAuto;
  config::Paths train;
  config::Paths eval;
  double holdout = 0;
  config::Names columns;
  std::optional<std::string> separator;
  std::optional<bool> quotes;
  std::optional<std::string> comment;
  std::vector<std::string> missing;
  LabelOptions label;
  config::Names dense;
  config::Names sparse;
  std::optional<std::string> id;
  std::optional<std::string> content;
  Transform dense_transform = Transform::kLog;
  bool in_memory = false;
  int64_t max_bad_rows = 0;
  double max_bad_fraction = 0;
};

// Where `name` is among `names`, in any letter case.
std::optional<size_t> find_name(const std::vector<std::string>& names, std::string_view name);

}  // namespace flotilla::data
