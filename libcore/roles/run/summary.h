// A run's summary.json.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/counters.h"
#include "base/file.h"
#include "roles/run/trials.h"
#include "roles/run/verdict.h"

namespace flotilla::roles {

inline constexpr int kSummaryVersion = 1;

// The size of some data files, by which a later run notices that they have changed.
struct DataSize {
  static DataSize of(std::span<const uint64_t> file_bytes);
  // "2 files of 1,024 bytes"
  std::string describe() const;
  // Throws InputError unless the training data is still what the output folder was trained on.
  void check_same_as(DataSize trained) const;
  bool operator==(const DataSize&) const = default;

  uint64_t files = 0;
  uint64_t bytes = 0;
};

// What became of a pass of dated data.
struct PassReport {
  std::string name;
  std::string outcome;  // "base", "delta", "held", "skipped" or "missing".
  std::string why_held;
  uint64_t step = 0;       // At its end.
  train::Figures figures;  // From before it was trained.
  uint64_t table_rows = 0;
};

struct Summary {
  // It replaces any of that pass or a later one. Only the latest are kept.
  void add(PassReport report);
  bool has_pass(const std::string& name) const {
    return !passes.empty() && passes.back().name >= name;
  }

  // Unset if there is no such file.
  static std::optional<Summary> read(const Path& file);
  void write(const Path& file) const;

  // Those of the evaluation that apply.
  std::vector<std::pair<std::string, double>> figures() const;
  // A few lines for people.
  std::string text() const;

  std::optional<Verdict> verdict;  // Unset while the run is under way.
  DataSize training_data;
  DataSize evaluation_data;
  uint64_t steps = 0;
  uint64_t examples = 0;
  uint64_t bad_training_rows = 0;
  uint64_t bad_evaluation_rows = 0;
  double examples_per_second = 0;
  train::Evaluation evaluation;
  Trials trials;
  uint64_t table_rows = 0;
  uint64_t recoveries = 0;
  uint64_t steps_redone = 0;
  std::optional<double> loss_scale;  // Unset unless the loss was scaled.
  uint64_t skipped_steps = 0;
  std::string model_digest;  // Empty until the model is saved.
  bool on_gpus = false;
  std::map<std::string, std::vector<double>> stats;
  std::map<std::string, Counters> counters;  // By node.
  std::vector<wire::TableStatusT> tables;
  std::vector<PassReport> passes;
};

}  // namespace flotilla::roles
