#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/device.h"
#include "train/score_counts.h"

namespace flotilla::wire {
struct MetricsT;
}

namespace flotilla::train {

// A figure is unset if the loss has no such figure, or the data does not decide it.
struct Evaluation {
  uint64_t examples = 0;
  std::optional<double> auc;
  std::optional<double> logloss;
  std::optional<double> accuracy;
  std::optional<double> rmse;
  std::optional<double> mae;
};

// Counts and sums over evaluated examples. Sums are kept for each lane, so that merging rounds
// nothing and any cluster reports the same figures.
class Metrics {
 public:
  Metrics(backend::Loss loss, size_t lanes) : loss_(loss), losses_(lanes), errors_(lanes) {}

  void add(size_t lane, ConstMatrix scores, const float* labels, double loss);
  void merge(const wire::MetricsT& other);
  wire::MetricsT pack();
  Evaluation evaluation();

 private:
  backend::Loss loss_;
  uint64_t examples_ = 0;
  uint64_t correct_ = 0;
  std::vector<double> losses_;
  std::vector<double> errors_;
  ScoreCounts scores_;
};

}  // namespace flotilla::train
