#include "roles/scheduler/coordinator.h"

#include <utility>

#include "base/text.h"
#include "cluster/environment.h"
#include "config/yaml.h"
#include "roles/scheduler/table_status.h"

namespace flotilla::roles {
namespace {

using cluster::Member;
using wire::Outcome;
using wire::Role;

constexpr double kReminderSeconds = 10;

cluster::Size most_nodes(const Job& job, cluster::Size size) {
  if (!job.strategy.elastic) return size;
  return {static_cast<size_t>(job.cluster.max_workers.value_or(cluster::kMaxWorkers)),
          size.servers > 0 ? table::kShards : 0};
}

std::string lost(const Member& member, const std::string& reason) {
  return fmt::format("lost {}: {}", member.describe(), reason);
}

}  // namespace

Coordinator::Coordinator(const Job& job, Options options, Effects& effects, double now)
    : job_(job),
      options_(std::move(options)),
      effects_(effects),
      members_(options_.size, most_nodes(job, options_.size), job.cluster),
      join_deadline_(now + job.cluster.join_timeout),
      woke_at_(now),
      echoed_at_(now),
      reminded_at_(now) {
  if (options_.earlier.was_cut_off && options_.can_be_joined) members_.forgive(now);
  // At a first start, a cluster with one kind is a mistake, which is better named than waited out.
  if (job.strategy.is_heter() && options_.can_be_joined &&
      (options_.earlier.was_cut_off || !options_.earlier.journal.choice.empty()))
    members_.keep_both_kinds();
  effects_.store_journal(options_.earlier.journal);
}

// Whatever `action` throws ends the job, and so does the agenda's end.
template <class Action>
void Coordinator::act(std::string node, double now, const Action& action) {
  if (verdict_) return;
  if (now - std::exchange(woke_at_, now) > job_.cluster.suspension_limit()) members_.forgive(now);
  try {
    action();
    node = kScheduler;
    if (!verdict_) settle(now);
  } catch (const std::exception& error) {
    conclude(Verdict::of(error, std::move(node)));
  }
}

// A job that is running needs only one of its workers back to learn the data from, unless it is
// local.
void Coordinator::settle(double now) {
  for (const Member* spare : members_.promote()) {
    effects_.note(fmt::format("{} takes a free place", spare->describe()));
  }
  const auto is_back = [](const Member& member) {
    return member.is_worker() && member.is_active() && !member.join.job_id.empty();
  };
  if (!agenda_ && !tuner_ && !members_.is_patient() &&
      ((options_.earlier.journal.formation > 0 && !job_.data.local &&
        std::ranges::any_of(members_.all(), is_back)) ||
       members_.missing(options_.size).empty()))
    begin(now);
  if (tuner_ && measures_ == nullptr) measures_ = tuner_->advance(now);
  // Until the job starts, what is wrong on one node is likely to be wrong with the job.
  while (!unready_.empty() && !members_.is_patient()) {
    const auto entry = unready_.extract(unready_.begin());
    Member* member = members_.find(entry.key());
    if (member == nullptr) continue;
    if (!agenda_ && !member->spare) return conclude(entry.mapped());
    dismiss(*member, entry.mapped(), now);
  }
  if (stopping_ && !agenda_ && !members_.is_patient() && !members_.awaits_returns(now))
    return give_up(*stopping_);
  if (stopping_ && agenda_) agenda_->close(*std::exchange(stopping_, std::nullopt));
  if (agenda_) agenda_->advance(now);
  if (agenda_ && agenda_->verdict()) conclude(agenda_->verdict().value_or(Verdict()));
}

void Coordinator::begin(double now) {
  if (members_.active(Role::Worker).empty())
    throw InputError(
        "every worker is an accelerator; start some without MS_WORKER_KIND to read the data");
  if (options_.can_be_joined && options_.earlier.journal.formation == 0)
    job_.check_accelerators(members_.active(Role::Accelerator).size());
  if (job_.trainer.own_loop && job_.is_open()) {
    declared_ = members_.active(Role::Worker)[0]->ready.declared;
    return;
  }
  if (job_.strategy.is_auto) {
    if (options_.size.servers == 0 && !members_.active(Role::Accelerator).empty())
      throw InputError(
          "accelerators need a pserver; set MS_SERVER_NUM, or --servers, to 1 or more");
    effects_.note("measuring the cluster for strategy.auto");
    tuner_ = std::make_unique<Tuner>(job_, options_.earlier, members_, effects_, ++tunings_, now);
    return;
  }
  agenda_ =
      std::make_unique<Agenda>(job_, options_.earlier, members_, effects_,
                               options_.can_be_joined ? job_.cluster.recovery_timeout : 0, now);
}

// A probe that has lost its peer may only have noticed that node's end first.
void Coordinator::hear_probed(Member& member, const cluster::Message& message) {
  constexpr int kMostBrokenProbes = 5;
  const wire::FailureT* failure = tuner_->hear(member, message);
  if (failure == nullptr) return;
  if (failure->culprit.empty() || ++broken_probes_ == kMostBrokenProbes)
    return conclude(Verdict::of(*failure, member.name));
  tuner_.reset();
}

void Coordinator::receive(net::ConnectionId from, const cluster::Message& message, double now) {
  Member* member = members_.find(from);
  act(member != nullptr ? member->name : kScheduler, now, [&] {
    if (member != nullptr) {
      hear(*member, message, now);
    } else if (const wire::JoinT* join = message.AsJoin()) {
      admit(from, *join, now);
    } else if (const wire::StatusRequestT* question = message.AsStatusRequest()) {
      wire::StatusT answer = status(now);
      if (question->wants_job_info) answer.job_info = effects_.job_info();
      effects_.send(from, cluster::message(std::move(answer)));
    } else if (const wire::DrainT* request = message.AsDrain()) {
      ask_to_drain(from, request->name, now);
    } else {
      effects_.close(from);
    }
  });
}

void Coordinator::admit(net::ConnectionId from, const wire::JoinT& join, double now) {
  const bool is_back = !join.job_id.empty();
  Member* member = nullptr;
  try {
    if (is_back && join.job_id != options_.earlier.journal.job_id) {
      throw Error("{} belongs to an earlier job, and cannot join this one; start it again",
                  join.name);
    }
    if (join.role == Role::Accelerator) job_.check_accelerators(1);
    if (join.role == Role::Worker && join.has_own_loop != job_.trainer.own_loop)
      throw InputError(
          "{}",
          join.has_own_loop
              ? "this job is for the `worker` daemon; for programs, set trainer.own_loop: true"
              : "trainer.own_loop is set, so the workers are programs on the client library");
    if (Member* before = members_.find_predecessor(join, now)) {
      lose(*before, lost(*before, is_back ? "its connection broke" : "it was started again"), now);
    }
    member = &members_.add(from, join, now);
  } catch (const Error& error) {
    effects_.note(fmt::format("refused a {}: {}", cluster::role_name(join.role), error.what()));
    effects_.send(from, cluster::message(Verdict::of(error).stop()));
    return effects_.close(from);
  }
  members_.promote();
  const bool waits = member->spare && !members_.is_patient();
  effects_.note(fmt::format("{} {}{}", member->describe(), is_back ? "is back" : "joined",
                            waits ? ", and waits as a spare" : ""));
  effects_.send(
      from, cluster::message(wire::WelcomeT{.name = member->name,
                                            .spare = waits,
                                            .job_id = options_.earlier.journal.job_id,
                                            .job = config::to_yaml(job_.write()),
                                            .output = options_.output,
                                            .workers = static_cast<uint32_t>(options_.size.workers),
                                            .servers = static_cast<uint32_t>(options_.size.servers),
                                            .output_mark = options_.output_mark,
                                            .choice = options_.earlier.journal.choice}));
}

void Coordinator::hear(Member& member, const cluster::Message& message, double now) {
  member.heard_at = now;
  const wire::FailureT* failure = message.AsFailure();
  if (const wire::BeatT* beat = message.AsBeat()) {
    take_beat(member, *beat, now);
  } else if (const wire::LeaveT* leave = message.AsLeave()) {
    lose(member, lost(member, leave->reason), now);
  } else if (message.AsDrain() != nullptr) {
    drain(member, now);
  } else if (const wire::ReadyT* ready = message.AsReady()) {
    if (!member.is_ready) take_ready(member, *ready, now);
  } else if (failure != nullptr && failure->formation == 0 && !member.is_ready) {
    unready_[member.connection] = Verdict::of(*failure, member.name);
  } else if (agenda_ && member.is_ready) {
    agenda_->hear(member, message, now);
  } else if (tuner_) {
    hear_probed(member, message);
  }
}

void Coordinator::take_beat(Member& member, const wire::BeatT& beat, double now) {
  cluster::Membership::beat(member, beat, now);
  if (!agenda_) return;
  agenda_->take_scores(beat);
  agenda_->take_progress(member, beat.progress.get(), now);
  if (member.spare || !agenda_->is_training()) return;
  if (const std::string why = describe_shortage(job_, member, beat.spill_trouble); !why.empty())
    agenda_->close({Outcome::BadInput, why, member.name});
}

void Coordinator::take_ready(Member& member, const wire::ReadyT& ready, double now) {
  member.ready = ready;
  if (ready.lacks_output && !job_.is_open() &&
      (ready.serves || (job_.strategy.has_dense_on_workers() && !job_.trainer.own_loop))) {
    effects_.note(fmt::format(
        "{} cannot write to the output folder, so its files will travel through the scheduler",
        member.name));
  }
  try {
    if (agenda_) agenda_->admit(member, now);
  } catch (const InputError& error) {
    return dismiss(member, Verdict::of(error), now);
  }
  member.is_ready = true;
}

void Coordinator::drain(Member& member, double now) {
  const bool has_work = agenda_ && member.is_ready && !member.spare;
  if (!has_work) return dismiss(member, {.message = member.name + " leaves, and had no work"}, now);
  if (!std::exchange(member.is_leaving, true))
    effects_.note(fmt::format("{} is to leave", member.describe()));
}

void Coordinator::ask_to_drain(net::ConnectionId from, const std::string& name, double now) {
  const auto refuse = [&](const std::string& why) {
    effects_.send(from, cluster::message(Verdict{Outcome::BadInput, why}.stop()));
  };
  Member* member = members_.find(name);
  std::vector<std::string> names;
  for (const Member& each : members_.all()) names.push_back(each.name);
  if (member == nullptr)
    return refuse(fmt::format("there is no node {}{}", quote(name), suggest(name, names)));
  const Role role = member->seat();
  if (agenda_ && !member->spare &&
      members_.fellows(*member) < agenda_->least_size(false).of(role)) {
    return refuse(
        fmt::format("the job needs {}; start another first{}",
                    counted(agenda_->least_size(false).of(role), cluster::role_name(role)),
                    job_.strategy.elastic ? "" : ", as it is not elastic"));
  }
  member->askers.push_back(from);
  drain(*member, now);
}

void Coordinator::closed(net::ConnectionId connection, const std::string& reason, double now) {
  act(kScheduler, now, [&] {
    for (Member& member : members_.all()) std::erase(member.askers, connection);
    if (Member* member = members_.find(connection)) lose(*member, lost(*member, reason), now);
  });
}

void Coordinator::lose(Member& member, const std::string& message, double now) {
  if (agenda_) members_.note_loss(now);
  remove(member, {Outcome::Failed, message}, now);
}

void Coordinator::dismiss(Member& member, const Verdict& verdict, double now) {
  effects_.send(member.connection, cluster::message(verdict.stop()));
  remove(member, verdict, now);
}

// It is fenced from here on, since it is in no later formation until it has joined again.
void Coordinator::remove(Member& member, const Verdict& verdict, double now) {
  agenda_ && !member.spare ? effects_.warn(verdict.message) : effects_.note(verdict.message);
  effects_.close(member.connection);
  effects_.answer_askers(member, verdict);
  if (!member.spare) tuner_.reset();
  if (agenda_) agenda_->lose(member, verdict.message, now);
  members_.remove(member);
}

void Coordinator::chore_done(const std::string& error, double now) {
  act(kScheduler, now, [&] { agenda_->chore_done(error, now); });
}

void Coordinator::stop(const Verdict& verdict, double now) {
  act(kScheduler, now, [&] { stopping_ = stopping_.value_or(verdict); });
}

void Coordinator::tick(double now) {
  act(kScheduler, now, [&] {
    members_.tick(now);
    if (now - echoed_at_ >= job_.cluster.beat_interval()) {
      echoed_at_ = now;
      wire::StatusT known;
      known.waiting_for = members_.missing(options_.size);
      if (agenda_) agenda_->fill(known);
      const wire::EchoT echo{.waiting_for = known.waiting_for};
      tell_all(cluster::message(echo));
    }
    while (Member* silent = members_.find_silent(now)) {
      lose(*silent,
           lost(*silent, fmt::format("it has been silent for {:.1f} s; it is frozen or cut off",
                                     now - silent->heard_at)),
           now);
    }
    if (!agenda_ && !tuner_) return await_members(now);
    if (const auto stuck = members_.find_stuck(now))
      dismiss(*stuck->member, {Outcome::Failed, stuck->message}, now);
  });
}

void Coordinator::await_members(double now) {
  const std::string missing = members_.missing(options_.size);
  if (missing.empty() || members_.is_patient()) return;
  if (now > join_deadline_) {
    return give_up({Outcome::Failed,
                    fmt::format("gave up after {} s of waiting for {}; start every daemon with "
                                "the same MS_* variables, or raise cluster.join_timeout",
                                job_.cluster.join_timeout, missing),
                    kScheduler});
  }
  if (now - reminded_at_ > (missing == last_missing_ ? kReminderSeconds : 0.5)) {
    effects_.note(fmt::format("waiting for {}", missing));
    reminded_at_ = now;
    last_missing_ = missing;
  }
}

void Coordinator::conclude(Verdict verdict) {
  if (verdict_) return;
  verdict_ = verdict;
  try {
    effects_.store_summary(summary());
  } catch (const std::exception& error) {
    if (verdict.finished()) {
      verdict_ = verdict = Verdict::of(error, kScheduler);
    } else {
      effects_.warn(error.what());
    }
  }
  tell_all(cluster::message(verdict.stop()));
}

// With no agenda there is no checkpoint, since only a worker can say what the data is.
void Coordinator::give_up(Verdict verdict) {
  const auto is_back = [](const Member& member) { return !member.join.job_id.empty(); };
  if (options_.earlier.journal.formation > 0 && std::ranges::any_of(members_.all(), is_back)) {
    verdict.message += "; with no worker, nothing since the last checkpoint could be saved";
  }
  conclude(std::move(verdict));
}

void Coordinator::tell_all(const cluster::Message& message) {
  for (const Member& member : members_.all()) {
    effects_.send(member.connection, message);
    for (const net::ConnectionId asker : member.askers) effects_.send(asker, message);
  }
}

size_t Coordinator::absent() const {
  const cluster::Size size = agenda_ ? agenda_->least_size(true) : options_.size;
  const auto leavers =
      static_cast<size_t>(std::ranges::count_if(members_.all(), &Member::is_leaving));
  const size_t count =
      members_.vacancies(Role::Worker, size) + members_.vacancies(Role::Server, size);
  return options_.can_be_joined ? count - std::min(count, leavers) : 0;
}

Summary Coordinator::summary() const {
  const EarlierRun& earlier = options_.earlier;
  Summary summary =
      agenda_ ? agenda_->summary()
              : earlier.trained.value_or(Summary{.recoveries = earlier.journal.recoveries,
                                                 .steps_redone = earlier.journal.steps_redone,
                                                 .on_gpus = earlier.on_gpus});
  if (!agenda_ && earlier.summary && earlier.goes_on()) {
    summary.training_data = earlier.summary->training_data;
    summary.trials = earlier.summary->trials;
    summary.passes = earlier.summary->passes;
  }
  summary.verdict = verdict_;
  return summary;
}

wire::StatusT Coordinator::status(double now) const {
  wire::StatusT status;
  status.state = tuner_ ? "preparing" : "joining";
  status.waiting_for = members_.missing(options_.size);
  if (agenda_) agenda_->fill(status);
  if (status.waiting_for.empty() && !verdict_) status.waiting_for = members_.describe_laggard(now);
  if (status.state == "recovering") status.examples_per_second = status.seconds_left = 0;
  if (status.state == "training") status.slowest = members_.find_slowest(job_.strategy.sync);
  if (verdict_) status.state = verdict_->finished() ? "finished" : "failed";
  const Roster* roster = agenda_ ? agenda_->roster() : nullptr;
  for (const Member& member : members_.all()) {
    wire::NodeStatusT node;
    node.name = member.name;
    node.role = member.join.role;
    node.state = member.is_ready ? "idle" : "joining";
    node.host = member.join.host;
    node.pid = member.join.pid;
    node.examples = member.progress.examples;
    node.table_rows = member.progress.table_rows;
    node.silent_seconds = now - member.heard_at;
    node.load = std::make_unique<wire::LoadT>(member.load);
    node.http_address = member.join.http_address;
    if (member.ready.port != 0)
      node.address = net::Address{member.ready.host, member.ready.port}.text();
    if (roster != nullptr && roster->has_work_for(member)) {
      if (!member.is_worker()) node.state = "serving";
      if (member.tasks > 0) node.state = status.state;
      node.first_lane = static_cast<uint32_t>(member.lanes.first);
      node.end_lane = static_cast<uint32_t>(member.lanes.end);
      node.threads = static_cast<uint32_t>(roster->threads(member));
      if (const auto stage = roster->stage_of(member)) node.stage = static_cast<int32_t>(*stage);
      node.device = roster->describe_device(member);
      node.shards = static_cast<uint32_t>(roster->shards(member).count());
    }
    if (member.spare) node.state = "spare";
    if (member.is_leaving) node.state = "leaving";
    status.nodes.push_back(std::make_unique<wire::NodeStatusT>(std::move(node)));
  }
  for (wire::TableStatusT& table : sum_tables(job_, members_))
    status.tables.push_back(std::make_unique<wire::TableStatusT>(std::move(table)));
  return status;
}

}  // namespace flotilla::roles
