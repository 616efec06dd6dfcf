#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/examples.h"
#include "optim/sums.h"
#include "train/evaluation_options.h"
#include "train/recall.h"
#include "train/score_counts.h"

namespace flotilla::wire {
struct MetricsT;
}

namespace flotilla::train {

struct Figures {
  std::optional<double> operator[](const std::string& name) const {
    return values.contains(name) ? std::optional(values.at(name)) : std::nullopt;
  }

  uint64_t examples = 0;
  // By `figure_names`. One is absent if the loss has no such figure, or the data does not decide
  // it.
  std::map<std::string, double> values;
  std::string why_no_auc;  // Of a binary label.
  uint64_t groups = 0;     // That are in `group_auc`,
  double group_share = 1;  // and the share of all that was looked at.
};

struct TaskFigures {
  std::string name;
  Figures whole;
  std::map<std::string, std::map<std::string, Figures>> slices;  // By column and value.
};

// Empty until there has been one.
using Evaluation = std::vector<TaskFigures>;

// Counts and exact sums over evaluated examples, so that any cluster reports the same figures.
class Metrics {
 public:
  static constexpr size_t kMostSlices = 1000;

  // Both must outlive it.
  Metrics(const graph::Signature& signature, const EvaluationOptions& options);

  // The examples have the tags of `EvaluationOptions::purpose`, and `outputs` is the last layer's.
  void add(const data::Examples& examples, ConstMatrix outputs);
  void merge(const wire::MetricsT& other);
  wire::MetricsT pack();
  Evaluation evaluation();

 private:
  // Of one task.
  struct Counts {
    uint64_t examples = 0;
    optim::Sums sums;
    ScoreCounts scores;
    ScoreCounts groups;
  };
  using Part = std::vector<Counts>;
  using Slice =
      std::pair<uint32_t, std::string>;  // The column's number from 1, or 0 for the whole.

  Part& part(const Slice& slice);
  void add_task(const graph::Head& head, const float* outputs, float label, double weight,
                size_t task);
  void add_pairs(Recall& recall, const data::Examples& examples, ConstMatrix outputs);
  Figures figures(const graph::Head& head, Counts& counts) const;

  const graph::Signature& signature_;
  const EvaluationOptions& options_;
  std::map<Slice, Part> parts_;
  std::optional<Recall> recall_;
  // Of the example in hand.
  std::vector<Part*> own_parts_;
  std::optional<uint64_t> group_;
  std::vector<float> outputs_;
  std::vector<float> scores_;
};

}  // namespace flotilla::train
