#include "train/metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "net/message.h"
#include "schemas/control_generated.h"

namespace flotilla::train {

void Metrics::add(size_t lane, ConstMatrix scores, const float* labels, double loss) {
  examples_ += scores.rows;
  losses_[lane] += loss;
  for (size_t r = 0; r < scores.rows; ++r) {
    const float* row = scores.row(r);
    if (loss_ == backend::Loss::kBinary) {
      scores_.add(*row, labels[r] == 1);
      correct_ += (*row > 0.5F) == (labels[r] == 1) ? 1 : 0;
    } else if (loss_ == backend::Loss::kMulticlass) {
      const auto likeliest = std::max_element(row, row + scores.columns) - row;
      correct_ += static_cast<float>(likeliest) == labels[r] ? 1 : 0;
    } else {
      errors_[lane] += std::abs(static_cast<double>(*row) - labels[r]);
    }
  }
}

void Metrics::merge(const wire::MetricsT& other) {
  if (other.loss_by_lane.size() != losses_.size() ||
      other.absolute_error_by_lane.size() != errors_.size()) {
    throw net::BadMessage("metrics are for another number of lanes");
  }
  examples_ += other.examples;
  correct_ += other.correct;
  for (size_t lane = 0; lane < losses_.size(); ++lane) {
    losses_[lane] += other.loss_by_lane[lane];
    errors_[lane] += other.absolute_error_by_lane[lane];
  }
  scores_.merge({other.score_shift, other.score_buckets});
}

wire::MetricsT Metrics::pack() {
  wire::MetricsT packed{.examples = examples_,
                        .correct = correct_,
                        .loss_by_lane = losses_,
                        .absolute_error_by_lane = errors_,
                        .score_buckets = scores_.words()};
  packed.score_shift = scores_.shift();
  return packed;
}

Evaluation Metrics::evaluation() {
  Evaluation result{examples_};
  if (examples_ == 0) return result;
  const auto count = static_cast<double>(examples_);
  const double mean_loss = std::accumulate(losses_.begin(), losses_.end(), 0.0) / count;
  if (loss_ == backend::Loss::kRegression) {
    result.rmse = std::sqrt(mean_loss);
    result.mae = std::accumulate(errors_.begin(), errors_.end(), 0.0) / count;
  } else {
    result.auc = scores_.auc();
    result.logloss = mean_loss;
    result.accuracy = static_cast<double>(correct_) / count;
  }
  return result;
}

}  // namespace flotilla::train
