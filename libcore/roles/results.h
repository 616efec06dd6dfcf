#pragma once

#include <map>
#include <optional>

#include "cluster/membership.h"
#include "roles/effects.h"
#include "roles/progress.h"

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
  // With those of evaluation.
  uint64_t bad_rows() const;
  void fill(wire::StatusT& status) const;

  // `rate` stands in for its own if this scheduler saw no step.
  void end_training(double rate, double now);
  void begin_saving(size_t parts) { parts_.assign(parts, {}); }
  const std::vector<checkpoint::Part>& end_saving(const data::Ledger& ledger);
  void begin_evaluation();
  void end_evaluation();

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
  std::vector<checkpoint::Part> parts_;
  std::optional<train::Metrics> metrics_;
  uint64_t bad_rows_at_evaluation_ = 0;
};

}  // namespace flotilla::roles
