#include "roles/scheduler/agenda.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "roles/scheduler/table_status.h"
#include "train/tally.h"

namespace flotilla::roles {
namespace {

using cluster::Member;

constexpr uint64_t kCurvePoints = 200;

bool any_has_gpu(const cluster::Membership& members) {
  return std::ranges::any_of(members.all(), [](const Member& each) {
    return each.is_active() && !each.ready.gpus.empty();
  });
}

bool any_is_back(const cluster::Membership& members) {
  return std::ranges::any_of(members.all(),
                             [](const Member& each) { return !each.join.job_id.empty(); });
}

Summary first_summary(const Job& job, const EarlierRun& earlier, const Inventory& inventory,
                      bool on_gpus) {
  const DataSize data = inventory.training_data();
  if (earlier.trained) data.check_same_as(earlier.trained->training_data);
  for (const checkpoint::Manifest& each : earlier.checkpoints) {
    if (!job.has_passes()) data.check_same_as({each.data_files, each.data_bytes});
  }
  Summary summary = earlier.trained.value_or(Summary{.on_gpus = on_gpus});
  if (earlier.summary) summary.passes = earlier.summary->passes;
  summary.verdict.reset();
  summary.training_data = data;
  summary.evaluation_data = inventory.evaluation_data();
  summary.evaluation = {};
  summary.bad_evaluation_rows = 0;
  if (earlier.summary && earlier.goes_on() && earlier.summary->training_data == data)
    summary.trials = earlier.summary->trials;
  summary.trials.has_stopped &= earlier.trained.has_value();
  if (!earlier.trained || summary.trials.history.empty())
    summary.trials.heed(job.evaluation,
                        job.data.holds_out() ? "the holdout" : summary.evaluation_data.describe());
  return summary;
}

std::string model_staging(uint64_t formation, StagedModel::Kind kind) {
  constexpr std::array kNames{"model", "best", "pass"};
  return checkpoint::unfinished_name(
      fmt::format("{}-{}", kNames.at(static_cast<size_t>(kind)), formation));
}

}  // namespace

Agenda::Agenda(const Job& job, const EarlierRun& earlier, cluster::Membership& members,
               Effects& effects, double recovery_timeout, double now)
    : job_(job),
      members_(members),
      effects_(effects),
      now_(now),
      inventory_(job, members.active(wire::Role::Worker),
                 earlier.checkpoints.empty() ? "" : earlier.checkpoints.back().fit),
      lanes_(earlier.lanes.value_or(Roster::choose_lanes(job, members))),
      on_gpus_(any_has_gpu(members)),
      was_on_gpus_(earlier.on_gpus),
      was_running_(earlier.was_cut_off && (!earlier.has_only_journal || any_is_back(members))),
      journal_(earlier.journal),
      checkpointer_(job, earlier, effects, now),
      outages_(recovery_timeout),
      results_(job, first_summary(job, earlier, inventory_, on_gpus_)),
      is_trained_(earlier.trained),
      published_(earlier.published),
      published_digest_(earlier.published_digest) {
  if (const auto* newest = checkpointer_.newest();
      newest != nullptr && newest->trained.pass.name > journal_.pass.name)
    journal_.pass = newest->trained.pass;
  for (Member& member : members.all()) {
    if (member.seat() == wire::Role::Worker && member.is_ready &&
        (member.is_active() || job.data.local))
      check_worker(member);
  }
  if (job.data.local && was_running_ && journal_.disks != 0 &&
      journal_.disks != inventory_.identity())
    throw InputError(
        "data.local: the workers' files are not those with which the job started; restore them, or "
        "choose another --output");
  if (job.trainer.own_loop && lanes_ != members.wanted().workers)
    throw InputError(
        "this run has {}; start as many, or choose another --output and load() its checkpoint",
        counted(lanes_, "worker"));
  if (inventory_.disks() > lanes_) {
    throw InputError(
        "data.local: the workers have {} of files, but the job has {}; raise trainer.lanes",
        counted(inventory_.disks(), "set"), counted(lanes_, "lane"));
  }
  journal_.disks = job.data.local ? inventory_.identity() : 0;
  journal_.lanes = lanes_;
  effects_.store_job(lanes_);
  effects_.store_summary(summary());
  if (earlier.has_only_journal && !was_running_) journal_.recoveries = journal_.steps_redone = 0;
  journal_.recoveries += was_running_ && journal_.formation > 0 ? 1 : 0;
  regroup();
}

void Agenda::when(Condition condition, Step step) {
  condition_ = condition;
  step_ = step;
}

void Agenda::advance(double now) {
  now_ = now;
  checkpointer_.tick(now);
  heed_meeting();
  if (phase_ == Phase::kHalting && !closing_) closing_ = outages_.overdue(missing_, now);
  while (!verdict_ && (this->*condition_)()) (this->*step_)();
}

bool Agenda::is_idle() const {
  const auto is_done = [](const Member* member) { return member->tasks == 0; };
  return std::ranges::all_of(roster_->ranks(), is_done) &&
         std::ranges::all_of(roster_->hosts(), is_done) &&
         std::ranges::all_of(roster_->accelerators(), is_done) &&
         std::ranges::all_of(roster_->savers(), is_done) &&
         (!has_lane_state() || std::ranges::all_of(roster_->outset().standing.replicas, is_done));
}

// What belongs to an earlier formation is out of date.
void Agenda::hear(Member& member, const cluster::Message& message, double now) {
  now_ = now;
  const uint64_t formation = journal_.formation;
  if (const wire::DoneT* done = message.AsDone()) {
    if (done->formation == formation && member.tasks > 0) take_done(member, *done);
  } else if (const wire::FailureT* failure = message.AsFailure()) {
    if (failure->formation == formation || failure->formation == 0) take_failure(member, *failure);
  } else if (const wire::HeldT* held = message.AsHeld()) {
    if (held->formation == formation) reaches_[&member] = held->reach;
  } else if (const wire::CopiedT* copied = message.AsCopied()) {
    if (copied->formation == formation) caught_up_.insert(&member);
  } else if (const wire::SavedT* saved = message.AsSaved()) {
    checkpointer_.hear(*saved);
  } else if (const wire::MeetT* meet = message.AsMeet()) {
    if (meetings_.empty()) meeting_began_at_ = meeting_noted_at_ = now;
    if (meet->formation == formation) meetings_[&member] = *meet;
  }
}

void Agenda::take_done(Member& member, const wire::DoneT& done) {
  --member.tasks;
  take_progress(member, done.progress.get(), now_);
  if (member.is_worker()) inventory_.take(member, done);
  results_.take(member, done);
  if (!done.nccl_ids.empty()) nccl_ids_ = done.nccl_ids;
  if (!done.staging.empty()) staging_ = done.staging;
  if (done.shards) member.shards = cluster::Holding::of(done.shards.get());
  if (done.replica) member.replica = cluster::Holding::of(done.replica.get());
  if (done.replica && done.replica->end_lane > 0)
    member.lanes = {done.replica->first_lane, done.replica->end_lane};
  if (!done.mesh_host.empty()) member.mesh = {done.mesh_host, done.mesh_port};
  if (done.gpu >= 0) member.gpu = done.gpu;
  member.take_tables(done.tables);
  if (done.sighting) sighting_ = *done.sighting;
  for (const auto& part : done.saved) lacks_changes_ |= part->lacks_changes;
  if (!done.opened) return;
  member.ready.file_bytes = done.opened->file_bytes;
  member.ready.train_files = done.opened->train_files;
  member.ready.sample = done.opened->sample;
  member.ready.evaluation_sample = done.opened->evaluation_sample;
}

void Agenda::take_progress(Member& member, const wire::ProgressT* progress, double now) {
  if (progress == nullptr) return;
  const uint64_t bad_rows = results_.totals().bad_rows;
  member.progress = *progress;
  results_.take(member, now);
  if (is_training() && !is_trained_) plot(false);
  if (!plan_ || results_.totals().bad_rows == bad_rows) return;
  train::check_bad_rows(results_.bad_rows(), plan_->bad_row_limit(), progress->last_bad_row);
}

void Agenda::plot(bool is_last) {
  if (!plan_) return;
  for (const auto& [name, value] : results_.take_figures(
           is_last ? 0 : 1 + (plan_->steps() - plan_->first_step()) / kCurvePoints, now_))
    effects_.plot(name, results_.step(), value);
}

void Agenda::chore_done(const std::string& error, double now) {
  if (errand_) return end_errand(error);
  if (!committing_) return checkpointer_.chore_done(error, now);
  const Commit done = *std::exchange(committing_, std::nullopt);
  if (!error.empty()) throw Error("{}", error);
  if (done.kind == ModelKind::kBest) return record_trial(done.digest);
  if (done.kind == ModelKind::kPass) {
    published_ = publishing_;
    published_digest_ = done.digest;
    return report_pass(published_.base.empty() ? "base" : "delta");
  }
  is_trained_ = true;
  effects_.note("the model is saved");
}

void Agenda::close(Verdict verdict) {
  if (!closing_ && is_training() && !is_trained_) plot(true);
  if (!closing_) closing_ = std::move(verdict);
  if (is_trained_) return conclude();
  if (is_on_trial_) return regroup();
  // A formation that has only loaded has nothing to save.
  if (phase_ == Phase::kPreparing && roster_ && roster_->outset().origin != wire::Origin::Kept)
    conclude();
}

void Agenda::conclude() {
  Verdict& verdict = verdict_.emplace(closing_.value_or(Verdict()));
  if (verdict.finished() || is_trained_ || checkpointer_.newest() == nullptr) return;
  if (verdict.message == describe_held()) return;
  verdict.message += fmt::format("; the same command resumes from step {}",
                                 with_commas(checkpointer_.newest()->trained.ledger.step()));
}

void Agenda::resume() {
  const Trials& trials = results_.trials();
  limit_ = std::min(
      {plan_->steps(), trials.due_step(job_.evaluation), trials.stop_step(job_.evaluation)});
  until_ = is_salvaging_ ? 0 : limit_;
  if (job_.strategy.sync) until_ = std::min(until_, checkpointer_.next_step(results_.step()));
  checkpointer_.pass(results_.step());
  for (Member* worker : roster_->ranks())
    assign(*worker, wire::TrainT{.until = until_, .limit = limit_});
  when(&Agenda::wants_pause, &Agenda::pause);
}

// A change that can wait lets a save end first.
bool Agenda::wants_regrouping() const {
  if (closing_) return true;
  const bool has_copied = !caught_up_.empty() && caught_up_.size() == roster_->copiers().size();
  return !checkpointer_.is_busy() && (has_copied || !roster_->fits(members_));
}

// A synchronous job stops by itself at the steps that are due.
bool Agenda::wants_pause() const {
  return is_idle() || wants_regrouping() || results_.is_dry() || full_meeting() != nullptr ||
         checkpointer_.is_due(job_.strategy.sync ? 0 : results_.step(), now_);
}

void Agenda::pause() {
  paused_at_ = now_;
  was_held_ = !is_idle();
  if (!was_held_) return rest();
  reaches_.clear();
  for (Member* worker : roster_->ranks())
    effects_.send(worker->connection, cluster::message(wire::HoldT()));
  job_.strategy.sync ? when(&Agenda::are_held, &Agenda::level)
                     : when(&Agenda::is_idle, &Agenda::end_pause);
}

bool Agenda::are_held() const {
  return reaches_.size() == roster_->ranks().size();
}

// A step that any worker has begun is finished by all.
void Agenda::level() {
  uint64_t until = 0;
  for (const auto& [worker, reach] : reaches_) until = std::max(until, reach);
  for (Member* worker : roster_->ranks())
    assign(*worker, wire::TrainT{.until = until, .limit = std::max(until, limit_), .levels = true});
  when(&Agenda::is_idle, &Agenda::rest);
}

void Agenda::rest() {
  if (!job_.strategy.step.local_sgd) return end_pause();
  for (Member* worker : roster_->ranks())
    assign(*worker, wire::TrainT{.limit = std::max(results_.step(), limit_), .rests = true});
  when(&Agenda::is_idle, &Agenda::end_pause);
}

void Agenda::end_pause() {
  const uint64_t batches = results_.totals().batches;
  if (is_salvaging_) return when(&Agenda::is_disk_idle, &Agenda::save_last_cut);
  if (!closing_ && (results_.step() == plan_->steps() || results_.is_dry()))
    return end_training(false);
  if (!closing_ && full_meeting() != nullptr) return when(&Agenda::is_disk_idle, &Agenda::attend);
  if (!closing_ && has_reached(results_.trials().stop_step(job_.evaluation)))
    return end_training(true);
  if (!closing_ && has_reached(results_.trials().due_step(job_.evaluation))) return begin_trial();
  if (checkpointer_.is_due(results_.step(), now_) && !wants_regrouping()) {
    if (batches > 0 && !checkpointer_.has(batches)) return cut(&Agenda::resume);
    checkpointer_.skip(now_);
  }
  wants_regrouping() ? change_formation() : resume();
}

void Agenda::change_formation() {
  if (caught_up_.size() == roster_->copiers().size() && !caught_up_.empty() && !closing_) {
    copiers_ = roster_->copiers();
    for (size_t host = 0; host < roster_->hosts().size(); ++host)
      targets_[roster_->hosts()[host]] = roster_->target(host);
  }
  regroup();
}

void Agenda::end_training(bool is_early) {
  plot(true);
  wire::StatusT status;
  fill(status);
  effects_.note(progress_line(status));
  Trials& trials = results_.trials();
  trials.has_stopped = is_early;
  if (is_early)
    effects_.note(fmt::format("stopping early, as {} has not improved in {}", trials.watched,
                              counted(trials.since_best, "evaluation")));
  const checkpoint::Manifest* newest = checkpointer_.newest();
  results_.end_training(newest != nullptr ? newest->examples_per_second : 0, now_);
  phase_ = Phase::kSaving;
  when(&Agenda::is_disk_idle, job_.checkpoint.at_end ? &Agenda::save_last_cut : &Agenda::save);
}

std::vector<Checkpointer::Writer> Agenda::writers(bool of_checkpoint) const {
  std::vector<Checkpointer::Writer> found;
  for (size_t host = 0; host < roster_->hosts().size(); ++host) {
    if (roster_->primaries(host).any())
      found.push_back({roster_->hosts()[host], roster_->primaries(host)});
  }
  std::ranges::transform(roster_->savers(), std::back_inserter(found),
                         [](Member* saver) { return Checkpointer::Writer{saver}; });
  if (!of_checkpoint || !has_lane_state()) return found;
  for (Member* worker : is_salvaging_ ? roster_->outset().standing.replicas : roster_->ranks()) {
    if (std::ranges::count(roster_->savers(), worker) == 0) found.push_back({worker});
  }
  return found;
}

// Unset unless all that was written has the same batches.
std::optional<data::Ledger> Agenda::agreed_ledger(bool of_checkpoint) const {
  std::optional<data::Ledger> agreed;
  for (const auto& [member, shards] : writers(of_checkpoint)) {
    const std::optional<cluster::Holding>& holding =
        shards.any() ? member->shards : member->replica;
    if (!holding || (agreed && !agreed->agrees_with(holding->ledger))) return std::nullopt;
    if (!agreed) agreed = holding->ledger;
  }
  return agreed;
}

void Agenda::cut(Step then) {
  const std::vector<Checkpointer::Writer> all = writers(true);
  std::vector<wire::SnapshotT> tasks =
      checkpointer_.begin(all, journal_.formation, results_.step(), now_);
  for (size_t part = 0; part < all.size(); ++part) {
    tasks[part].has_only_lanes = part >= writers(false).size();
    assign(*all[part].member, std::move(tasks[part]));
  }
  after_cut_ = then;
  when(&Agenda::is_idle, &Agenda::end_cut);
}

void Agenda::end_cut() {
  const std::optional<data::Ledger> ledger = agreed_ledger(true);
  wire::StatusT status;
  fill(status);
  checkpoint::Manifest manifest{{ledger.value_or(data::Ledger()), plan_->training(), journal_.pass},
                                inventory_.training_data().files,
                                inventory_.training_data().bytes,
                                inventory_.sample(),
                                std::isfinite(status.loss) ? status.loss : 0,
                                status.examples_per_second};
  manifest.fit = inventory_.fit().value_or("");
  manifest.trained.pass.is_done =
      job_.has_passes() && manifest.trained.ledger.step() == plan_->steps();
  for (const Parameter& parameter : job_.layout.parameters)
    manifest.parameters.push_back(parameter.name);
  checkpointer_.seal(std::move(manifest), ledger.has_value(), now_ - paused_at_);
  (this->*after_cut_)();
}

void Agenda::save_last_cut() {
  paused_at_ = now_;
  checkpointer_.has(results_.totals().batches) ? end_last_cut() : cut(&Agenda::end_last_cut);
}

void Agenda::end_last_cut() {
  when(&Agenda::is_disk_idle, is_salvaging_       ? &Agenda::end_salvage
                              : job_.has_passes() ? &Agenda::end_pass
                                                  : &Agenda::save);
}

void Agenda::start_saving(ModelKind kind, Step then) {
  const std::vector<Checkpointer::Writer> all = writers(false);
  results_.begin_saving(all.size());
  for (uint32_t part = 0; part < all.size(); ++part) {
    assign(*all[part].member,
           wire::SaveT{.folder = model_staging(journal_.formation, kind),
                       .part = part,
                       .shards = cluster::pack(all[part].shards),
                       .goes_on = kind != ModelKind::kFinal,
                       .is_delta = kind == ModelKind::kPass && !publishing_.base.empty(),
                       .period = journal_.pass.number});
  }
  when(&Agenda::is_idle, then);
}

void Agenda::start_commit(ModelKind kind) {
  const std::optional<data::Ledger> ledger = agreed_ledger(false);
  if (!ledger || ledger->batches() != results_.totals().batches)
    throw Error("the parts of the model do not all hold every batch");
  if (kind == ModelKind::kFinal) {
    results_.end_saving(*ledger);
    effects_.store_summary(
        summary());  // First, so that a model is never there without its figures.
  }
  committing_ = {kind, results_.digest()};
  const checkpoint::Manifest* newest = checkpointer_.newest();
  effects_.commit_model({model_staging(journal_.formation, kind), kind, results_.parts(),
                         job_.has_passes() && newest != nullptr
                             ? newest->trained
                             : checkpoint::StoredLedger{*ledger, plan_->training()},
                         job_.scoring_yaml(inventory_.fit().value_or("")),
                         kind == ModelKind::kPass ? publishing_ : checkpoint::Edition()});
}

void Agenda::save() {
  if (closing_ && checkpointer_.has(results_.totals().batches)) return conclude();
  start_saving(ModelKind::kFinal, &Agenda::commit);
}

void Agenda::commit() {
  start_commit(ModelKind::kFinal);
  when(&Agenda::is_disk_idle, &Agenda::evaluate);
}

Summary Agenda::summary() const {
  Summary summary = results_.summary();
  summary.recoveries = journal_.recoveries;
  summary.steps_redone = journal_.steps_redone;
  summary.tables = sum_tables(job_, members_);
  for (const Member& member : members_.all()) {
    if (summary.model_digest.empty()) summary.table_rows += member.progress.table_rows;
  }
  return summary;
}

void Agenda::fill(wire::StatusT& status) const {
  status.state = has_started_ ? "training" : "preparing";
  if (phase_ == Phase::kSaving) status.state = "saving";
  if (phase_ == Phase::kEvaluating || is_on_trial_) status.state = "evaluating";
  if (phase_ == Phase::kWaiting) status.state = "waiting";
  if (outages_.is_open()) status.state = "recovering";
  if (closing_) status.state = "stopping";
  status.waiting_for = missing_;
  status.steps = plan_ && !job_.data.stream ? plan_->steps() : 0;
  status.pass = journal_.pass.name;
  status.recoveries = journal_.recoveries;
  if (checkpointer_.newest() != nullptr) status.checkpoint = checkpointer_.newest()->name();
  status.is_copying = !targets_.empty() || (roster_ && !roster_->copiers().empty());
  results_.fill(status);
}

}  // namespace flotilla::roles
