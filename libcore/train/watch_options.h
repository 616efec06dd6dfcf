// The keys of `trainer` that look into training: sums, dumps, checks and times.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/section.h"
#include "graph/graph.h"

namespace flotilla::train {

// Something of which each example has a row.
struct Field {
  enum class Kind { kLayer, kDenseInput, kLabel, kScore };

  std::string name;
  Kind kind = Kind::kLayer;
  size_t node = 0;
  size_t width = 1;
};

struct WatchOptions {
  // Stats are summed in fixed point, so that no order of adding rounds them.
  static constexpr double kStatUnit = 1.0 / 65536;

  void declare(config::Section& section);
  // Finds what the names stand for. `job` is the whole job as it was written.
  void resolve(const config::Value& job, const graph::Graph& graph, bool has_tags);

  bool dumps() const { return !dump_fields.empty() || !dump_param.empty(); }
  bool times() const { return debug || !trace.empty(); }
  // Those whose outputs are read.
  std::vector<size_t> nodes() const;
  size_t stat_width() const;

  std::vector<std::string> stat_vars;
  std::vector<std::string> dump_fields;
  std::vector<std::string> dump_param;
  config::Paths dump_fields_path;
  int64_t dump_file_num = 16;
  std::optional<std::string> dump_file_name;
  bool samples = false;
  int64_t dump_interval = 10000;
  bool samples_by_id = false;
  bool check_nan = false;
  bool debug = false;
  config::Paths trace;

  // What `resolve` found.
  std::vector<Field> stats;
  std::vector<Field> dumped_fields;
  std::vector<size_t> dumped_parameters;
};

}  // namespace flotilla::train
