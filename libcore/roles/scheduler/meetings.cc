// The agenda's part in the barriers, saves and loads of programs that own their loop.
#include "base/text.h"
#include "roles/scheduler/agenda.h"

namespace flotilla::roles {

using cluster::Member;

namespace {

constexpr double kNoteSeconds = 15;

std::string call_of(const wire::MeetT& meeting) {
  return lowercase(wire::EnumNamePurpose(meeting.purpose)) + "()";
}

}  // namespace

// A program that has ended keeps nobody waiting.
std::vector<std::string> Agenda::absent_from_meeting() const {
  std::vector<std::string> names;
  for (const Member* worker : roster_->ranks()) {
    const bool has_ended =
        worker->progress.formation == journal_.formation && worker->progress.ended_lanes > 0;
    if (!meetings_.contains(worker) && !has_ended) names.push_back(worker->name);
  }
  return names;
}

// That of the first rank, whose folder counts. Null until all have come.
const wire::MeetT* Agenda::full_meeting() const {
  if (meetings_.empty() || !is_training() || !absent_from_meeting().empty()) return nullptr;
  return &meetings_.at(*std::ranges::find_if(
      roster_->ranks(), [&](const Member* worker) { return meetings_.contains(worker); }));
}

void Agenda::heed_meeting() {
  if (meetings_.empty() || !is_training() || errand_) return;
  const wire::MeetT* meeting = full_meeting();
  if (meeting == nullptr) {
    if (now_ - meeting_noted_at_ > std::min(kNoteSeconds, job_.cluster.reading_limit() / 2)) {
      meeting_noted_at_ = now_;
      const auto& [first, own] = *meetings_.begin();
      effects_.warn(fmt::format("{} is in {} after {}, and waits for {}", first->name, call_of(own),
                                counted(own.step, "step"), join(absent_from_meeting())));
    }
    if (now_ - meeting_began_at_ < job_.cluster.reading_limit()) return;
    return end_meeting(
        {wire::Outcome::Failed,
         fmt::format("{} waited {:.0f} s for {}; every worker must call it{}, or raise "
                     "cluster.progress_timeout",
                     call_of(meetings_.begin()->second), now_ - meeting_began_at_,
                     join(absent_from_meeting()),
                     job_.strategy.sync ? ", after the same number of steps" : "")});
  }
  for (const auto& [worker, other] : meetings_) {
    if (other.purpose != meeting->purpose)
      return end_meeting({wire::Outcome::BadInput,
                          fmt::format("{} calls {}, and another worker {}; all must call the same",
                                      worker->name, call_of(other), call_of(*meeting))});
  }
  if (meeting->purpose == wire::Purpose::Barrier) end_meeting({});
}

void Agenda::end_meeting(const Verdict& verdict) {
  for (const auto& [worker, meeting] : std::exchange(meetings_, {}))
    effects_.send(worker->connection, cluster::message(wire::MetT{.outcome = verdict.outcome,
                                                                  .message = verdict.message}));
}

// Training has paused, and the disk is idle.
void Agenda::attend() {
  const wire::MeetT* meeting = full_meeting();
  if (meeting == nullptr) return end_pause();
  if (meeting->purpose == wire::Purpose::Load) return load(meeting->folder);
  checkpointer_.has(results_.totals().batches) ? await_save() : cut(&Agenda::await_save);
}

void Agenda::await_save() {
  when(&Agenda::is_disk_idle, &Agenda::end_save);
}

void Agenda::end_save() {
  const wire::MeetT* meeting = full_meeting();
  when(&Agenda::is_disk_idle, &Agenda::end_pause);
  if (!checkpointer_.has(results_.totals().batches))
    return end_meeting(
        {wire::Outcome::Failed, "the checkpoint could not be saved; the scheduler's log says why"});
  if (meeting == nullptr || meeting->folder.empty()) return end_meeting({});
  errand_ = wire::Purpose::Save;
  effects_.export_checkpoint(checkpointer_.newest()->name(), meeting->folder);
}

// The state becomes the newest checkpoint, to which the job then returns. So a crash cannot undo
// the load, and no step's number is used twice.
void Agenda::load(const std::string& folder) {
  when(&Agenda::is_disk_idle, &Agenda::end_pause);
  checkpoint::Manifest manifest;
  try {
    manifest = effects_.read_exported(folder);
  } catch (const std::exception& error) {
    return end_meeting({wire::Outcome::BadInput, error.what()});
  }
  data::Ledger& ledger = manifest.trained.ledger;
  const checkpoint::Manifest* newest = checkpointer_.newest();
  uint64_t step = std::max({ledger.step(), results_.step() + 1,
                            newest != nullptr ? newest->trained.ledger.step() + 1 : 0});
  for (const auto& [worker, meeting] : meetings_) step = std::max(step, meeting.step + 1);
  const data::Account account = ledger.total();
  ledger.lanes.assign(lanes_, {step});
  ledger.lanes[0].account = account;
  manifest.trained.order = plan_->training();
  errand_ = wire::Purpose::Load;
  checkpointer_.take_over(folder, std::move(manifest), now_);
}

void Agenda::end_errand(const std::string& error) {
  const bool loads = std::exchange(errand_, std::nullopt) == wire::Purpose::Load;
  if (loads) checkpointer_.chore_done(error, now_);
  end_meeting({error.empty() ? wire::Outcome::Finished : wire::Outcome::Failed, error});
  if (!loads || !error.empty()) return;
  journal_.valid_since = journal_.formation + 1;
  regroup();
}

}  // namespace flotilla::roles
