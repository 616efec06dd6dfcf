// The agenda's way through dated data. A pass is awaited, opened, scored, trained, saved in a
// checkpoint and then published. Its last step shrinks the tables.
//
// The journal has the record of the pass that the nodes hold, and each checkpoint that of its own.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "roles/run/figures.h"
#include "roles/scheduler/agenda.h"

namespace flotilla::roles {

using cluster::Member;
using wire::Outcome;

void Agenda::open_pass() {
  const std::string name = journal_.pass.is_open() ? journal_.pass.name : "";
  if (std::exchange(opened_, name) != name ||
      (plan_ && plan_->first_step() != journal_.pass.first_step)) {
    plan_.reset();
    inventory_.close();
    for (Member& member : members_.all()) member.has_counts = false;
  }
  for (Member* worker : roster_->ranks()) assign(*worker, wire::OpenT{.pass = name});
  when(&Agenda::is_idle, &Agenda::end_open);
}

void Agenda::end_open() {
  if (!opened_.empty()) inventory_.open(roster_->ranks());
  sample();
}

void Agenda::score_pass() {
  is_on_trial_ = true;
  start_evaluation(true, &Agenda::end_scoring);
}

void Agenda::end_scoring() {
  is_on_trial_ = false;
  checkpoint::PassRecord& pass = journal_.pass;
  results_.keep(end_evaluation(results_.step()));
  results_.end_scoring();
  pass.rows = trial_.figures.examples;
  for (const auto& [name, value] : trial_.figures.values) {
    if (std::isfinite(value)) effects_.plot("eval_" + name, trial_.step, pass.score[name] = value);
  }
  pass.why_held = job_.publish.judge(pass, pass.number > 0 || !job_.trainer.init_from.empty());
  pass.is_scored = true;
  effects_.store_journal(journal_);
  effects_.note(fmt::format("pass {}: before training, {}", pass.name, describe(trial_.figures)));
  results_.begin_training(now_);
  resume();
}

// Its files may be removed once it is published, so no pass goes without its checkpoint.
void Agenda::end_pass() {
  if (!checkpointer_.has(results_.totals().batches)) {
    close({Outcome::Failed,
           fmt::format("the checkpoint at the end of the pass {} could not be saved; mend what the "
                       "warning before says",
                       journal_.pass.name),
           kScheduler});
    return regroup();
  }
  journal_.pass.is_done = true;
  effects_.store_journal(journal_);
  publish();
}

void Agenda::publish() {
  const checkpoint::PassRecord& pass = journal_.pass;
  if (pass.name <= published_.pass) return await_pass();
  if (!pass.why_held.empty()) {
    if (!results_.has_pass(pass.name)) report_pass("held");
    if (job_.publish.on_failure != PublishOptions::OnFailure::kGoOn)
      closing_ = closing_.value_or(Verdict{Outcome::BadInput, describe_held(), kScheduler});
    return await_pass();
  }
  phase_ = Phase::kSaving;
  publishing_ = {pass.name};
  if (!std::exchange(lacks_changes_, false) && !pass.previous.empty() &&
      pass.previous == published_.pass &&
      std::cmp_less(published_.depth + 1, job_.publish.base_every))
    publishing_ = {pass.name, published_.pass, published_digest_, published_.depth + 1};
  start_saving(ModelKind::kPass, &Agenda::commit_pass);
}

void Agenda::commit_pass() {
  if (lacks_changes_) return publish();
  start_commit(ModelKind::kPass);
  when(&Agenda::is_disk_idle, &Agenda::await_pass);
}

void Agenda::report_pass(const char* outcome) {
  const checkpoint::PassRecord& pass = journal_.pass;
  const uint64_t rows = summary().table_rows;
  results_.add({pass.name, outcome, pass.why_held, results_.step(), {pass.rows, pass.score}, rows});
  effects_.store_summary(summary());
  if (pass.why_held.empty())
    return effects_.note(fmt::format("pass {}: published as a {}, with {} in all", pass.name,
                                     outcome, counted(rows, "table row")));
  if (job_.publish.on_failure == PublishOptions::OnFailure::kGoOn) effects_.warn(describe_held());
}

std::string Agenda::describe_held() const {
  return fmt::format(
      "the pass {} is trained but not published: {}{}", journal_.pass.name, journal_.pass.why_held,
      published_.pass.empty()
          ? ""
          : fmt::format(
                "; `ms-sched rollback DIR --to {}` undoes it, and passes.skip leaves it out",
                published_.pass));
}

void Agenda::await_pass() {
  phase_ = Phase::kWaiting;
  if (waiting_since_ == 0) waiting_since_ = now_;
  look_at_ = now_;
  when(&Agenda::wants_look, &Agenda::look);
}

bool Agenda::wants_look() const {
  return now_ >= look_at_ || wants_regrouping();
}

void Agenda::look() {
  if (wants_regrouping()) return change_formation();
  assign(*roster_->ranks()[0], wire::FindT{.after = journal_.pass.name});
  when(&Agenda::is_idle, &Agenda::heed_sighting);
}

void Agenda::heed_sighting() {
  constexpr double kReminderSeconds = 3600;
  if (closing_) return regroup();
  if (sighting_.awaited.empty()) {
    missing_.clear();
    waiting_since_ = 0;
    report_gaps();
    if (!sighting_.is_over) return begin_pass(sighting_.pass);
    const checkpoint::Manifest* newest = checkpointer_.newest();
    if (newest == nullptr)
      throw InputError(
          "no pass is there to train; correct data.train, or passes.first and passes.last");
    effects_.note(fmt::format("the pass {} is the last", journal_.pass.name));
    results_.end_training(newest->examples_per_second, now_);
    phase_ = Phase::kSaving;
    return save();
  }
  const double waited = now_ - waiting_since_;
  if (waited >= job_.passes.timeout) {
    close({Outcome::Failed,
           fmt::format(
               "gave up after {} of waiting for {}; supply it, list it in passes.skip, or raise "
               "passes.timeout",
               duration_text(waited), sighting_.awaited),
           kScheduler});
    return regroup();
  }
  const std::string before = std::exchange(missing_, sighting_.awaited);
  if (before.empty() || now_ - reminded_at_ > (before == missing_ ? kReminderSeconds : 60)) {
    effects_.note("waiting for " + missing_);
    reminded_at_ = now_;
  }
  look_at_ = now_ + std::min(std::clamp(waited / 10, 0.1, 30.0), job_.passes.timeout - waited);
  when(&Agenda::wants_look, &Agenda::look);
}

void Agenda::report_gaps() {
  std::map<std::string, const char*> gaps;
  for (const std::string& name : sighting_.skipped) gaps[name] = "skipped";
  for (const std::string& name : sighting_.missed) gaps[name] = "missing";
  for (const auto& [name, outcome] : gaps) results_.add({name, outcome});
  const auto some = [](const std::vector<std::string>& names) {
    return names.size() <= 3
               ? join(names)
               : fmt::format("{} passes from {} to {}", names.size(), names[0], names.back());
  };
  if (!sighting_.skipped.empty())
    effects_.note(fmt::format("skipping {}, as passes.skip says", some(sighting_.skipped)));
  if (!sighting_.missed.empty())
    effects_.warn(fmt::format("skipping {}: missing or not complete, while a later pass is there",
                              some(sighting_.missed)));
}

// A pass that is trained a second time need not give the model that was published for it.
void Agenda::begin_pass(const std::string& name) {
  const checkpoint::PassRecord& last = journal_.pass;
  const checkpoint::Manifest* newest = checkpointer_.newest();
  const data::Account before = newest != nullptr ? newest->trained.ledger.total() : data::Account();
  journal_.pass = {.name = name,
                   .previous = last.breaks_chain ? "" : last.name,
                   .number = last.name.empty() ? 0 : last.number + 1,
                   .first_step = results_.step(),
                   .examples = before.examples,
                   .bad_rows = before.bad_rows,
                   .row_sum = before.row_sum,
                   .breaks_chain = name <= published_.pass};
  is_next_pass_ = !wants_regrouping();
  change_formation();
}

}  // namespace flotilla::roles
