// The agenda's evaluations: the trials during training, and the last.
#include "base/text.h"
#include "roles/run/figures.h"
#include "roles/scheduler/agenda.h"
#include "train/tally.h"

namespace flotilla::roles {

using cluster::Member;

// Asynchronous lanes that share a reader may stop a little short of the step that they were given.
bool Agenda::has_reached(uint64_t step) const {
  return results_.step() >= step || (!job_.strategy.sync && !was_held_ && until_ >= step);
}

void Agenda::start_evaluation(bool goes_on, Step then) {
  results_.begin_evaluation();
  for (Member* worker : roster_->ranks())
    assign(*worker, wire::EvaluateT{.step = results_.step(), .goes_on = goes_on});
  for (Member* each : roster_->accelerators())
    assign(*each, wire::EvaluateT());  // For its counters.
  when(&Agenda::is_idle, then);
}

train::Evaluation Agenda::end_evaluation(uint64_t step) {
  train::Evaluation evaluation = results_.end_evaluation();
  train::check_bad_rows(results_.bad_rows(), plan_->bad_row_limit(), results_.last_bad_row());
  for (const train::TaskFigures& task : evaluation) {
    if (task.whole.why_no_auc.empty() || !job_.evaluates()) continue;
    effects_.note(fmt::format("{}{}, so there is no AUC; check data.label",
                              evaluation.size() > 1 ? task.name + ": " : "",
                              task.whole.why_no_auc));
  }
  trial_ = {step, evaluation[job_.evaluation.watched_task].whole};
  return evaluation;
}

void Agenda::begin_trial() {
  is_on_trial_ = true;
  plot(true);
  start_evaluation(true, &Agenda::judge_trial);
}

void Agenda::judge_trial() {
  end_evaluation(std::max(results_.step(), results_.trials().due_step(job_.evaluation)));
  const bool is_best = results_.trials().is_best(trial_.figures, job_.evaluation);
  effects_.note(fmt::format("step {}: evaluated {}{}", with_commas(trial_.step),
                            describe(trial_.figures), is_best ? "; the best so far" : ""));
  for (const auto& [name, value] : trial_.figures.values)
    effects_.plot("eval_" + name, trial_.step, value);
  if (is_best && job_.evaluation.keeps_best())
    return when(&Agenda::is_disk_idle, &Agenda::save_best);
  record_trial("");
  end_trial();
}

void Agenda::save_best() {
  start_saving(ModelKind::kBest, &Agenda::commit_best);
}

void Agenda::commit_best() {
  start_commit(ModelKind::kBest);
  when(&Agenda::is_disk_idle, &Agenda::end_trial);
}

void Agenda::record_trial(const std::string& digest) {
  results_.trials().add(trial_, digest, job_.evaluation);
  effects_.store_summary(summary());
}

void Agenda::end_trial() {
  is_on_trial_ = false;
  paused_at_ = now_;
  end_pause();
}

void Agenda::evaluate() {
  if (closing_ || job_.has_passes() || job_.trainer.own_loop) return conclude();
  if (job_.averages() && roster_->outset().origin != wire::Origin::Model) return regroup();
  phase_ = Phase::kEvaluating;
  start_evaluation(false, &Agenda::finish);
}

// The final model is the last to be on trial.
void Agenda::finish() {
  const uint64_t step = results_.summary().steps;
  results_.keep(end_evaluation(step));
  if (!job_.evaluation.every_steps || results_.trials().has(step) || results_.trials().has_stopped)
    return conclude();
  if (job_.evaluation.keeps_best() && results_.trials().is_best(trial_.figures, job_.evaluation)) {
    committing_ = {ModelKind::kBest, results_.summary().model_digest};
    effects_.copy_model_to_best();
  } else {
    record_trial("");
  }
  when(&Agenda::is_disk_idle, &Agenda::conclude);
}

}  // namespace flotilla::roles
