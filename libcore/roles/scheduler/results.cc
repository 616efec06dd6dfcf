#include "roles/scheduler/results.h"

#include <algorithm>
#include <cmath>

namespace flotilla::roles {

void Results::rebase(uint64_t formation, const data::Ledger& ledger) {
  formation_ = formation;
  lanes_ = ledger.lanes.size();
  totals_ = {.batches = ledger.batches(),
             .examples = ledger.total().examples,
             .bad_rows = ledger.total().bad_rows};
  counted_.clear();
  metrics_.reset();
}

void Results::begin_training(double now) {
  first_examples_ = began_at_ ? std::min(first_examples_, totals_.examples) : totals_.examples;
  began_at_ = began_at_.value_or(now);
  meter_ = {};
  meter_.record(totals_, now);
  plotted_ = totals_;
  plotted_at_ = now;
}

void Results::take(const cluster::Member& member, double now) {
  const wire::ProgressT& own = member.progress;
  if (own.formation != formation_ || !member.is_worker()) return;
  wire::ProgressT& before = counted_[member.number];
  totals_.batches += own.batches - before.batches;
  totals_.examples += own.examples - before.examples;
  totals_.loss += own.loss - before.loss;
  totals_.bad_rows += own.bad_rows - before.bad_rows;
  totals_.ended_lanes += own.ended_lanes - before.ended_lanes;
  totals_.last_step = std::max(totals_.last_step, own.last_step);
  if (own.batches != before.batches) meter_.record(totals_, now);
  before = own;
}

void Results::take(const cluster::Member& member, const wire::DoneT& done) {
  if (done.metrics && metrics_) {
    metrics_->merge(*done.metrics);
    summary_.bad_evaluation_rows += done.metrics->bad_rows;
    if (done.metrics->bad_rows > 0) last_bad_row_ = done.metrics->last_bad_row;
  }
  for (const auto& counter : done.counters)
    summary_.counters[member.name][counter->name] = counter->value;
  for (const auto& saved : done.saved) {
    parts_.at(saved->number) = {{saved->bytes, saved->checksum},
                                {saved->digest_low, saved->digest_high},
                                saved->table_rows};
  }
}

void Results::take_scores(const wire::BeatT& beat) {
  for (const std::vector<float>* logits : {&beat.positives, &beat.negatives}) {
    for (const float logit : *logits) {
      if (!std::isnan(logit)) scores_.add(1 / (1 + std::exp(-logit)), logits == &beat.positives);
    }
    score_count_ += logits->size();
  }
}

std::map<std::string, double> Results::take_figures(uint64_t steps, double now) {
  constexpr double kLeastSeconds = 0.1;  // Each worker has then reported.
  constexpr size_t kLeastScores = 2000;  // For an error of about 0.01.
  const uint64_t taken = step() - plotted_.batches / lanes_;
  const double seconds = now - plotted_at_;
  const double most_seconds = std::min(5.0, (now - began_at_.value_or(now)) / 10);
  const auto examples = static_cast<double>(totals_.examples - plotted_.examples);
  if (taken == 0 || examples == 0 ||
      (steps > 0 && (seconds < kLeastSeconds || (taken < steps && seconds < most_seconds))))
    return {};
  std::map<std::string, double> figures{{"loss", (totals_.loss - plotted_.loss) / examples}};
  if (job_.trainer.own_loop) figures.clear();
  if (seconds >= kLeastSeconds) figures["examples_per_second"] = examples / seconds;
  if (score_count_ >= kLeastScores) {
    if (const auto auc = std::exchange(scores_, train::ScoreCounts()).auc())
      figures["auc"] = auc_ = *auc;
    score_count_ = 0;
  }
  plotted_ = totals_;
  plotted_at_ = now;
  return figures;
}

void Results::fill(wire::StatusT& status) const {
  const bool is_saved = !summary_.model_digest.empty();
  status.step = is_saved ? summary_.steps : step();
  status.examples = is_saved ? summary_.examples : totals_.examples;
  status.auc = auc_;
  meter_.fill(status);
  if (job_.trainer.own_loop) status.loss = NAN;
}

void Results::end_training(double rate, double now) {
  if (totals_.examples == 0 && !job_.trainer.own_loop)
    throw InputError("{}", totals_.bad_rows == 0
                               ? "data.train: its files hold no rows; name some that do"
                               : "every training row is bad; see `worker preview`");
  if (const std::optional<double> began = std::exchange(began_at_, std::nullopt)) {
    timed_examples_ += static_cast<double>(totals_.examples - first_examples_);
    timed_seconds_ += now - *began;
  }
  summary_.examples_per_second =
      timed_examples_ > 0 ? timed_examples_ / std::max(1e-6, timed_seconds_) : rate;
}

void Results::begin_pass(DataSize data, uint64_t earlier_bad_rows) {
  summary_.training_data = summary_.evaluation_data = data;
  earlier_bad_rows_ = earlier_bad_rows;
}

std::string Results::digest() const {
  Digest digest;
  for (const checkpoint::Part& part : parts_) digest.add(part.digest);
  return digest.hex();
}

// Lanes that stream take empty steps until the scheduler has heard that all have ended.
void Results::end_saving(const data::Ledger& ledger) {
  if (ledger.updates == 0 && ledger.loss_scale.skipped > 0)
    throw InputError(
        "every step overflowed fp16; lower strategy.amp_loss_scaling, or scale the dense columns "
        "and the label");
  if (ledger.loss_scale.factor > 0) summary_.loss_scale = ledger.loss_scale.factor;
  summary_.skipped_steps = ledger.loss_scale.skipped;
  summary_.steps = is_dry() ? totals_.last_step : ledger.step();
  summary_.examples = ledger.total().examples;
  summary_.bad_training_rows = ledger.total().bad_rows;
  std::vector<uint64_t> sums(job_.trainer.watch.stat_width());
  data::add_words(ledger.stats, sums);
  auto sum = sums.begin();
  for (const train::Field& field : job_.trainer.watch.stats) {
    std::vector<double>& values = summary_.stats[field.name];
    values.resize(field.width);
    for (double& value : values)
      value = static_cast<double>(static_cast<int64_t>(*sum++)) * train::WatchOptions::kStatUnit;
  }
  summary_.table_rows = 0;
  for (const checkpoint::Part& part : parts_) summary_.table_rows += part.table_rows;
  summary_.model_digest = digest();
}

void Results::begin_evaluation() {
  summary_.bad_evaluation_rows = 0;
  metrics_.emplace(job_.graph->signature(), job_.evaluation);
}

train::Evaluation Results::end_evaluation() {
  train::Evaluation evaluation = metrics_->evaluation();
  metrics_.reset();
  return evaluation;
}

Summary Results::summary() const {
  Summary summary = summary_;
  if (!summary.model_digest.empty()) return summary;
  summary.steps = step();
  summary.examples = totals_.examples;
  summary.bad_training_rows = totals_.bad_rows;
  return summary;
}

}  // namespace flotilla::roles
