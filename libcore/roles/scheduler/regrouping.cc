// The agenda's way from a halt to a formation that is ready to train.
#include <algorithm>
#include <utility>

#include "base/text.h"
#include "roles/scheduler/agenda.h"

namespace flotilla::roles {

using cluster::Member;
using wire::Outcome;
using wire::Role;

void Agenda::check_worker(Member& worker) const {
  if (worker.is_worker() && !job_.has_passes()) worker.disk = inventory_.disk_of(worker);
  if (!was_on_gpus_ || worker.ready.why_no_gpu.empty()) return;
  throw InputError(
      "this run was on GPUs, and {} would now use its CPUs, as {}; mend that, or set "
      "trainer.device: cpu",
      worker.describe(), worker.ready.why_no_gpu);
}

void Agenda::admit(Member& member, double now) {
  now_ = now;
  if (member.seat() == Role::Worker) check_worker(member);
  if (member.is_worker() && job_.layout.has_any(Home::kWorkers) &&
      member.ready.gpus.empty() == on_gpus_) {
    throw InputError(
        "the job's allreduce runs on {0}, and {1} would not; set its trainer.device to use {0}",
        on_gpus_ ? "GPUs" : "CPUs", member.describe());
  }
  halt(member);
}

void Agenda::lose(Member& member, const std::string& message, double now) {
  now_ = now;
  checkpointer_.lose(member);
  const bool was_needed =
      roster_ ? roster_->has_work_for(member) : member.is_ready && !member.spare;
  member.is_ready = false;
  if (was_needed || targets_.contains(&member)) recover({Outcome::Failed, message, member.name});
}

void Agenda::take_failure(const Member& member, const wire::FailureT& failure) {
  const Verdict cause = Verdict::of(failure, member.name);
  if (failure.is_damage) {
    checkpointer_.condemn_newest(failure.message);
    regroup();
  } else if (!failure.culprit.empty()) {
    effects_.warn(cause.message);
    const uint64_t formation = journal_.formation;
    recover(cause);
    if (const Member* other = members_.find(failure.culprit))
      outages_.add_broken_link(member.number, other->number, formation);
  } else if (closing_ || (cause.outcome == Outcome::BadInput && !is_on_trial_)) {
    if (closing_) effects_.warn(fmt::format("while the job was stopping, {}", cause.message));
    verdict_ = closing_.value_or(cause);
  } else {
    is_on_trial_ = false;
    close(cause);
    if (!verdict_) regroup();
  }
}

void Agenda::recover(Verdict cause) {
  constexpr int kMostFaultsInClosing = 3;
  // A wait may last for days, and faults that are far apart then come at one step.
  outages_.add(std::move(cause), phase_ >= Phase::kTraining && phase_ != Phase::kWaiting, now_);
  is_next_pass_ = false;
  targets_.clear();
  if (phase_ == Phase::kHalting) return;
  closing_ && ++faults_in_closing_ == kMostFaultsInClosing ? conclude() : regroup();
}

void Agenda::regroup() {
  phase_ = Phase::kHalting;
  roster_.reset();
  is_salvaging_ = is_on_trial_ = false;
  caught_up_.clear();
  meetings_.clear();
  checkpointer_.interrupt();
  ++journal_.formation;
  effects_.store_journal(journal_);
  for (Member& member : members_.all()) {
    if (member.is_ready) halt(member);
  }
  when(&Agenda::has_halted, &Agenda::decide);
}

void Agenda::halt(Member& member) {
  member.tasks = 0;
  member.shards.reset();
  member.replica.reset();
  assign(member, wire::HaltT{.formation = journal_.formation});
}

bool Agenda::has_halted() const {
  return now_ >= decide_at_ && !members_.is_patient() && !committing_ && !errand_ &&
         std::ranges::all_of(members_.all(), [](const Member& each) { return each.tasks == 0; });
}

std::optional<cluster::Standing> Agenda::survey(bool counts_all) const {
  // What the nodes hold is not what was saved, so the model is loaded to be evaluated.
  if (is_trained_ && job_.averages()) return std::nullopt;
  const auto serves = [](const Member& member) { return member.ready.serves; };
  // A lone GPU keeps in its replica what would otherwise be in shards.
  const bool has_shards = job_.layout.has_any(Home::kShards);
  const bool needs_shards =
      has_shards && (members_.wanted().servers > 0 || std::ranges::any_of(members_.all(), serves));
  return cluster::survey(members_.all(), {journal_.valid_since, job_.strategy.sync, needs_shards,
                                          job_.layout.has_any(Home::kWorkers) || !needs_shards,
                                          counts_all, has_lane_state()});
}

cluster::Size Agenda::least_size(bool has_state) const {
  cluster::Size size = members_.wanted();
  if (job_.strategy.elastic)
    size.workers = static_cast<size_t>(job_.cluster.min_workers.value_or(1));
  if (job_.strategy.elastic || (has_state && job_.cluster.replication_factor > 1)) {
    size.servers = std::min<size_t>(size.servers, 1);
  }
  return size;
}

// Whether the job has its state, and enough nodes, without this one.
bool Agenda::can_spare(Member& member) {
  auto shards = std::exchange(member.shards, std::nullopt);
  auto replica = std::exchange(member.replica, std::nullopt);
  const bool has_state = survey(false).has_value();
  member.shards = std::move(shards);
  member.replica = std::move(replica);
  return has_state && members_.fellows(member) >= least_size(true).of(member.join.role);
}

// Of two nodes that keep losing each other, one goes: the newer, if the job can spare either.
bool Agenda::mend_link() {
  std::list<Member>& all = members_.all();
  for (const auto& [older, newer] : outages_.broken_links()) {
    auto goes = std::ranges::find(all, newer, &Member::number);
    auto stays = std::ranges::find(all, older, &Member::number);
    if (goes == all.end() || stays == all.end()) continue;
    if (!can_spare(*goes)) std::swap(goes, stays);
    if (!can_spare(*goes)) continue;
    const std::string why = fmt::format(
        "{} is dismissed: its link to {} keeps failing; check the network between the two",
        goes->describe(), stays->describe());
    effects_.warn(why);
    release(*goes, {Outcome::Failed, why});
    outages_.mend_breach();
    return true;
  }
  return false;
}

// An asynchronous job that goes back to a checkpoint never takes quite the same way again.
void Agenda::locate_failure(const std::optional<cluster::Standing>& standing) {
  const uint64_t batches = standing ? standing->ledger.batches() : results_.totals().batches;
  const checkpoint::Manifest* newest = checkpointer_.newest();
  const uint64_t saved =
      std::min(batches, newest != nullptr ? newest->trained.ledger.batches() : 0);
  const uint64_t slack = standing || job_.strategy.sync ? 0 : (batches - saved) / 50;
  if (auto verdict = outages_.locate(batches, slack, batches / lanes_); verdict && !closing_)
    closing_ = std::move(verdict);
}

void Agenda::decide() {
  constexpr double kRetrySeconds = 0.01;
  if (!closing_ && mend_link()) {
    members_.promote();
    return;
  }
  // Two nodes that have never met are set up wrongly, and no wait will mend that.
  if (!closing_ && !has_started_ && !was_running_) closing_ = outages_.lasting_breach();
  std::optional<cluster::Standing> standing = survey(false);
  std::string missing = inventory_.missing(members_.active(Role::Worker));
  if (missing.empty()) missing = members_.missing(least_size(standing.has_value()));
  if (missing.empty() && job_.strategy.is_heter() && members_.wanted().workers > 1) {
    if (members_.active(Role::Accelerator).empty()) missing = "an accelerator";
    if (members_.active(Role::Worker).empty()) missing = "a worker that is no accelerator";
  }
  // To go back to a checkpoint would throw away what a node that is only late still holds.
  if (!standing && !is_trained_ && members_.awaits_returns(now_) &&
      !outages_.overdue(missing, now_)) {
    outages_.await({Outcome::Failed, "some nodes have not come back", kScheduler}, now_);
    decide_at_ = now_ + kRetrySeconds;
    return;
  }
  locate_failure(standing);
  const bool has_leavers = std::ranges::any_of(members_.all(), &Member::is_leaving);
  if (closing_ || (has_leavers && (!missing.empty() || !standing))) return salvage();
  if (!missing.empty()) {
    if (missing != missing_) effects_.note(fmt::format("waiting for {}", missing));
    missing_ = missing;
    outages_.await({Outcome::Failed, "the cluster is short of nodes", kScheduler}, now_);
    targets_.clear();
    decide_at_ = now_ + kRetrySeconds;
    return;
  }
  missing_.clear();
  if (standing && standing->is_settled && !targets_.empty()) return fetch(*standing);
  // A checkpoint that is being committed may be the one to return to, and may remove another.
  if (!standing && checkpointer_.is_busy()) {
    decide_at_ = now_ + kRetrySeconds;
    return;
  }
  prepare(standing ? Outset{std::move(*standing)} : restore());
}

void Agenda::fetch(const cluster::Standing& standing) {
  phase_ = Phase::kPreparing;
  for (Member* host : copiers_) assign(*host, wire::FetchT{.ledger = standing.ledger.pack()});
  when(&Agenda::has_halted, &Agenda::end_fetch);
}

void Agenda::end_fetch() {
  for (const auto& [host, shards] : std::exchange(targets_, {})) {
    if (host->shards) host->shards->shards &= shards;
  }
  effects_.note("the copies of shards are whole");
  phase_ = Phase::kHalting;
  when(&Agenda::has_halted, &Agenda::decide);
}

// Nothing that a node holds counts from here on.
Outset Agenda::restore() {
  journal_.valid_since = journal_.formation;
  Outset outset{{data::Ledger::empty(lanes_)},
                is_trained_ ? wire::Origin::Model : wire::Origin::Start};
  const checkpoint::Manifest* newest = checkpointer_.newest();
  if (!is_trained_ && newest != nullptr) {
    outset = {{newest->trained.ledger}, wire::Origin::Checkpoint, newest->name()};
    effects_.note(fmt::format("{} checkpoint {}",
                              has_started_ ? "the whole job returns to" : "resuming from",
                              newest->name()));
  } else if (!is_trained_ && (has_started_ || (was_running_ && journal_.formation > 1) ||
                              checkpointer_.has_damaged())) {
    effects_.warn("there is no sound checkpoint, so the whole job returns to its start");
  }
  if (outset.origin == wire::Origin::Start) take_up_first_model(outset);
  if (!is_trained_)
    journal_.pass = newest != nullptr ? newest->trained.pass : checkpoint::PassRecord();
  journal_.pass.breaks_chain |= journal_.pass.is_open() && journal_.pass.name <= published_.pass;
  effects_.store_journal(journal_);
  outset.standing.furthest = outset.standing.ledger.positions();
  return outset;
}

void Agenda::take_up_first_model(Outset& outset) {
  if (job_.has_passes() && !published_.pass.empty())
    throw InputError(
        "no sound checkpoint is left of the passes up to {}; restore one, or choose another "
        "--output "
        "and set trainer.init_from to a published model",
        published_.pass);
  const auto reader = std::ranges::find_if(
      members_.all(), [](const Member& each) { return !each.ready.first_mark.empty(); });
  if (reader == members_.all().end()) return;
  outset.checkpoint = reader->ready.first_mark;
  outset.standing.ledger.updates = reader->ready.first_updates;
  for (const std::string& line : reader->ready.first_notes) effects_.note(line);
}

// The job is closing, or nodes are leaving with no others to take their work.
void Agenda::salvage() {
  targets_.clear();
  std::optional<cluster::Standing> standing = survey(true);
  if (!standing || is_trained_) return end_salvage();
  table::ShardSet staying;
  for (const Member* host : standing->hosts) {
    if (!host->is_leaving && host->shards) staying |= host->shards->shards;
  }
  const bool is_needed = closing_ || (!standing->hosts.empty() && !staying.all()) || !survey(false);
  const uint64_t batches = standing->ledger.batches();
  if (!is_needed || batches == 0 || checkpointer_.has(batches)) return end_salvage();
  is_salvaging_ = true;
  prepare({std::move(*standing)});
}

void Agenda::end_salvage() {
  if (!is_disk_idle()) return when(&Agenda::is_disk_idle, &Agenda::end_salvage);
  if (closing_) return conclude();
  roster_.reset();
  release_leavers(!is_salvaging_ || checkpointer_.has(results_.totals().batches));
  regroup();
}

void Agenda::release_leavers(bool is_kept) {
  std::vector<Member*> leavers;
  for (Member& member : members_.all()) {
    if (member.is_leaving && !(roster_ && roster_->has_work_for(member)))
      leavers.push_back(&member);
  }
  for (Member* member : leavers) {
    if (is_kept) {
      effects_.note(fmt::format("{} has handed its work over, and leaves", member->describe()));
      release(*member, {.message = "its work has been handed over"});
    } else {
      const char* why =
          "what it holds could not be saved, so the job will return to its last checkpoint";
      effects_.warn(fmt::format("{} leaves; {}", member->describe(), why));
      release(*member, {Outcome::Failed, why});
    }
  }
}

// It has halted, and is in no roster.
void Agenda::release(Member& member, const Verdict& verdict) {
  effects_.send(member.connection, cluster::message(verdict.stop()));
  effects_.close(member.connection);
  effects_.answer_askers(member, verdict);
  checkpointer_.lose(member);
  members_.remove(member);
}

void Agenda::prepare(Outset outset) {
  phase_ = Phase::kPreparing;
  targets_.clear();
  outset.is_first = !has_started_ && !was_running_ && !is_salvaging_;
  outset.disks = inventory_.disks();
  if (!outset.standing.staging.empty()) staging_ = outset.standing.staging;
  roster_ = std::make_unique<Roster>(job_, members_, std::move(outset), is_salvaging_);
  if (const size_t count = roster_->accelerators().size(); count > 0 && !is_salvaging_)
    job_.strategy.elastic ? members_.keep_both_kinds() : members_.fix_accelerators(count);
  if (!is_salvaging_ && !std::exchange(has_formed_, true)) {
    for (const std::string& line : roster_->describe_devices()) effects_.note(line);
    for (const std::string& line : roster_->describe_unused()) effects_.note(line);
    for (const std::string& line :
         describe_batches_and_promises(job_, lanes_, roster_->uses_gpus()))
      effects_.note(line);
  }
  for (size_t host = 0; host < roster_->hosts().size(); ++host)
    assign(*roster_->hosts()[host], roster_->serve_task(host));
  job_.has_passes() ? open_pass() : sample();
}

void Agenda::sample() {
  std::vector<wire::SampleT> tasks = inventory_.sampling(roster_->ranks());
  if (tasks.empty()) return count();
  for (size_t rank = 0; rank < tasks.size(); ++rank)
    assign(*roster_->ranks()[rank], std::move(tasks[rank]));
  when(&Agenda::is_idle, &Agenda::count);
}

void Agenda::count() {
  std::vector<wire::CountT> tasks;
  for (size_t rank = 0; rank < roster_->ranks().size(); ++rank)
    tasks.push_back(roster_->count_task(rank, job_.strategy.step.pipelines && staging_.empty()));
  inventory_.share_out(roster_->ranks(), tasks);
  for (size_t rank = 0; rank < tasks.size(); ++rank)
    assign(*roster_->ranks()[rank], std::move(tasks[rank]));
  when(&Agenda::is_idle, &Agenda::start);
}

void Agenda::make_plan(const DataLayout& data) {
  const checkpoint::PassRecord& pass = journal_.pass;
  if (job_.has_passes() && data.disks[0].train.rows == 0)
    throw InputError("the files of the pass {0} hold no rows; mend them, or set passes.skip: [{0}]",
                     pass.name);
  plan_ = std::make_unique<Plan>(job_, lanes_, data, 0, pass.first_step);
  if (job_.trainer.own_loop) return;
  if (job_.has_passes()) results_.begin_pass(inventory_.training_data(), pass.bad_rows);
  if (!job_.has_passes() || pass.number == 0) effects_.note(plan_->describe());
  if (const uint64_t files = inventory_.training_data().files; job_.data.stream && files < lanes_)
    effects_.note(fmt::format("unused: {}, as lanes that stream take whole files",
                              counted(lanes_ - files, "lane")));
  if (is_trained_) return effects_.note("the model is trained already, so it is only evaluated");
  const checkpoint::Manifest* newest = checkpointer_.newest();
  if (newest == nullptr || newest->trained.pass.name != pass.name ||
      (newest->trained.order.split().whole_rows() == plan_->training().split().whole_rows() &&
       newest->data_sample == inventory_.sample()))
    return;
  throw InputError("data.train has changed since checkpoint {} was taken; restore it, or {}",
                   newest->name(),
                   job_.has_passes() ? "undo the pass " + pass.name + " with `ms-sched rollback`"
                                     : "choose another --output");
}

void Agenda::start() {
  const bool needs_plan = !plan_ && (inventory_.training_data().files > 0 || job_.trainer.own_loop);
  if (const auto data = needs_plan ? inventory_.layout() : std::nullopt) make_plan(*data);
  const cluster::Standing& standing = roster_->outset().standing;
  results_.rebase(journal_.formation, standing.ledger);
  const bool is_even = standing.furthest == standing.ledger.positions() && standing.behind.empty();
  if (is_salvaging_ && (!plan_ || (!is_even && roster_->ranks().empty()))) {
    effects_.warn("no checkpoint can be taken, as no worker is left to finish the batches in hand");
    return end_salvage();
  }
  if (is_salvaging_ && is_even) return when(&Agenda::is_disk_idle, &Agenda::save_last_cut);
  announce_cast();
  for (size_t rank = 0; rank < roster_->ranks().size(); ++rank) {
    wire::StartT task = roster_->start_task(rank);
    task.nccl_ids = nccl_ids_;
    task.staging = staging_;
    task.period = journal_.pass.number;
    task.first_step = journal_.pass.first_step;
    if (!roster_->ranks()[rank]->has_counts) inventory_.fill(*roster_->ranks()[rank], task);
    assign(*roster_->ranks()[rank], std::move(task));
  }
  size_t rank = roster_->ranks().size();
  for (Member* each : roster_->accelerators()) assign(*each, roster_->start_task(rank++));
  when(&Agenda::is_idle, &Agenda::end_start);
}

void Agenda::announce_cast() {
  Cast cast{.staging = staging_};
  for (const Member* worker : members_.active(Role::Worker))
    cast.workers.push_back(worker->join.address);
  for (const Member* each : roster_->accelerators())
    cast.accelerators.push_back(each->join.address);
  for (const Member* server : members_.active(Role::Server))
    cast.servers.push_back(net::Address{server->ready.host, server->ready.port}.text());
  effects_.store_cast(cast);
}

void Agenda::end_start() {
  for (Member* worker : roster_->ranks()) worker->has_counts = true;
  const uint64_t step = results_.summary().steps;
  const uint64_t end = plan_ ? std::max(step, plan_->steps()) : step;
  const auto outage = is_salvaging_ ? std::nullopt : outages_.end(now_);
  if (outage && outage->had_fault) {
    ++journal_.recoveries;
    // The step that was open counts too.
    if (outage->reached && !is_trained_) {
      journal_.steps_redone += std::clamp(*outage->reached + 1, step, end) - step;
    }
  }
  const bool is_kept = roster_->outset().origin == wire::Origin::Kept;
  if (is_kept && !has_started_ && !outage && step < end) ++journal_.steps_redone;
  if ((is_kept || has_started_) && (outage || !(is_trained_ || is_next_pass_))) {
    effects_.note(fmt::format("{} at step {} with {} and {}{}{}", outage ? "recovered" : "going on",
                              with_commas(step),
                              counted(members_.active(Role::Worker).size(), "worker"),
                              counted(members_.active(Role::Server).size(), "pserver"),
                              outage ? fmt::format(", after {:.2f} s", outage->seconds) : "",
                              roster_->copiers().empty() ? "" : "; shards are being copied"));
  }
  // Asynchronous copies differ a little, so another primary is another model.
  if (!std::exchange(is_next_pass_, false) && is_kept && job_.has_passes() && !job_.strategy.sync &&
      job_.cluster.replication_factor > 1) {
    journal_.pass.previous.clear();
    journal_.pass.breaks_chain = true;
  }
  has_started_ = true;
  phase_ = Phase::kTraining;
  journal_.valid_since = journal_.formation;
  effects_.store_journal(journal_);
  if (!is_salvaging_) release_leavers(true);
  if (is_trained_) return evaluate();
  if (job_.has_passes() && !is_salvaging_ && !journal_.pass.is_open()) return publish();
  if (job_.has_passes() && !is_salvaging_ && !journal_.pass.is_scored)
    return closing_ ? regroup() : score_pass();
  results_.begin_training(now_);
  resume();
}

}  // namespace flotilla::roles
