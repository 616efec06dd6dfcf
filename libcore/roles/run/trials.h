// The evaluations during training: when the next is due, which was the best, and when to stop.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/metrics.h"

namespace flotilla::roles {

// A trial stands even if the job returns to an earlier checkpoint, and is not repeated.
struct Trials {
  struct Trial {
    uint64_t step = 0;
    train::Figures figures;  // Of the watched task.
  };

  // Forgets all if they were judged in another way, or on other rows.
  void heed(const train::EvaluationOptions& options, const std::string& rows);

  bool has(uint64_t step) const { return !history.empty() && history.back().step >= step; }
  uint64_t due_step(const train::EvaluationOptions& options) const;
  // The step at which patience has run out.
  uint64_t stop_step(const train::EvaluationOptions& options) const;
  bool is_best(const train::Figures& figures, const train::EvaluationOptions& options) const;
  // `digest` is that of its model, if that has been kept.
  void add(const Trial& trial, const std::string& digest, const train::EvaluationOptions& options);

  std::string watched;         // "auc", or "buy.auc" for one task of several.
  std::string basis;           // What it was measured on.
  std::vector<Trial> history;  // The latest thousand.
  std::optional<Trial> best;
  std::string best_digest;
  uint64_t since_best = 0;
  bool has_stopped = false;  // Before the last epoch's end.
};

}  // namespace flotilla::roles
