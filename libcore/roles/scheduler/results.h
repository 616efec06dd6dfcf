#pragma once

#include <map>
#include <optional>

#include "cluster/membership.h"
#include "roles/run/progress.h"
#include "roles/scheduler/effects.h"

namespace flotilla::roles {

// The figures of a run, from its nodes' reports. Times are passed in.
class Results {
 public:
  Results(const Job& job, Summary summary) : job_(job), summary_(std::move(summary)) {}

  // A formation goes on from this ledger.
  void rebase(uint64_t formation, const data::Ledger& ledger);
  void begin_training(double now);
  void take(const cluster::Member& member, double now);
  void take(const cluster::Member& member, const wire::DoneT& done);
  void take_scores(const wire::BeatT& beat);
  // The loss, the rate and the AUC since they were last taken, once that is so many steps or some
  // seconds ago. With no steps they are taken in any case.
  std::map<std::string, double> take_figures(uint64_t steps, double now);

  const wire::ProgressT& totals() const { return totals_; }
  // Of the formation's ledger, which is empty if it has loaded the model to evaluate it.
  uint64_t step() const { return totals_.batches / lanes_; }
  // With those of the last evaluation.
  uint64_t bad_rows() const {
    return summary_.bad_evaluation_rows + (summary_.model_digest.empty()
                                               ? totals_.bad_rows - earlier_bad_rows_
                                               : summary_.bad_training_rows);
  }
  // Of dated data. The bad rows of the passes before do not count against this one's limit.
  void begin_pass(DataSize data, uint64_t earlier_bad_rows);
  // Training will meet the same rows, and count the bad ones.
  void end_scoring() { summary_.bad_evaluation_rows = 0; }
  void add(PassReport report) { summary_.add(std::move(report)); }
  bool has_pass(const std::string& name) const { return summary_.has_pass(name); }
  const std::string& last_bad_row() const { return last_bad_row_; }
  // Whether every lane has streamed all its files.
  bool is_dry() const { return totals_.ended_lanes == lanes_; }
  Trials& trials() { return summary_.trials; }
  void fill(wire::StatusT& status) const;

  // `rate` stands in for its own if this scheduler saw no step.
  void end_training(double rate, double now);
  void begin_saving(size_t parts) { parts_.assign(parts, {}); }
  const std::vector<checkpoint::Part>& parts() const { return parts_; }
  std::string digest() const;
  // The parts are those of the final model.
  void end_saving(const data::Ledger& ledger);
  void begin_evaluation();
  train::Evaluation end_evaluation();
  void keep(train::Evaluation evaluation) { summary_.evaluation = std::move(evaluation); }

  // With no verdict.
  Summary summary() const;

 private:
  const Job& job_;
  Summary summary_;
  uint64_t formation_ = 0;
  size_t lanes_ = 1;
  wire::ProgressT totals_;
  std::map<int, wire::ProgressT> counted_;  // What each worker has added to the totals.
  ProgressMeter meter_;
  wire::ProgressT plotted_;
  double plotted_at_ = 0;
  train::ScoreCounts scores_;
  size_t score_count_ = 0;
  double auc_ = 0;
  std::optional<double> began_at_;
  uint64_t first_examples_ = 0;
  double timed_examples_ = 0;  // Both of the stretches of training that have ended.
  double timed_seconds_ = 0;
  uint64_t earlier_bad_rows_ = 0;
  std::vector<checkpoint::Part> parts_;
  std::optional<train::Metrics> metrics_;
  std::string last_bad_row_;
};

}  // namespace flotilla::roles
