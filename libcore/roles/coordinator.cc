#include "roles/coordinator.h"

#include <array>
#include <utility>

#include "base/text.h"
#include "config/yaml.h"
#include "net/address.h"

namespace flotilla::roles {
namespace {

using cluster::Member;
using wire::Outcome;

constexpr double kReminderSeconds = 10;

}  // namespace

Coordinator::Coordinator(const Job& job, Options options, Effects& effects, double now)
    : job_(job),
      options_(std::move(options)),
      effects_(effects),
      members_(options_.workers, options_.servers, job.cluster),
      join_deadline_(now + job.cluster.join_timeout),
      ticked_at_(now),
      echoed_at_(now),
      reminded_at_(now) {}

// Whatever `action` throws ends the job, and so does the agenda's end.
template <class Action>
void Coordinator::blaming(std::string node, const Action& action) {
  try {
    action();
    if (agenda_ && agenda_->phase() == Agenda::Phase::kFinished) conclude({});
  } catch (const std::exception& error) {
    conclude(Verdict::of(error, std::move(node)));
  }
}

void Coordinator::receive(net::ConnectionId from, const cluster::Message& message, double now) {
  if (Member* member = members_.find(from)) {
    member->heard_at = now;
    blaming(member->name, [&] { hear(*member, message, now); });
  } else if (const wire::JoinT* join = message.AsJoin()) {
    admit(from, *join, now);
  } else if (message.AsStatusRequest() != nullptr) {
    effects_.send(from, cluster::message(status(now)));
  } else {
    effects_.close(from);
  }
}

void Coordinator::admit(net::ConnectionId from, const wire::JoinT& join, double now) {
  try {
    const Member& member = members_.add(from, join, now);
    effects_.note(fmt::format("{} joined{}", member.describe(),
                              member.spare ? ", and waits as a spare" : ""));
    welcome(member);
  } catch (const InputError& error) {
    effects_.note(fmt::format("refused a {}: {}", cluster::role_name(join.role), error.what()));
    effects_.send(from, cluster::message(Verdict::of(error).stop()));
    effects_.close(from);
  }
}

void Coordinator::welcome(const Member& member) {
  effects_.send(member.connection, cluster::message(wire::WelcomeT{
                                       .name = member.name,
                                       .spare = member.spare,
                                       .job_id = options_.job_id,
                                       .job = config::to_yaml(job_.write()),
                                       .output = options_.output,
                                       .workers = static_cast<uint32_t>(options_.workers),
                                       .servers = static_cast<uint32_t>(options_.servers)}));
}

void Coordinator::hear(Member& member, const cluster::Message& message, double now) {
  if (const wire::BeatT* beat = message.AsBeat()) {
    cluster::Membership::beat(member, *beat, now);
    take_progress(member, beat->progress.get(), now);
  } else if (const wire::LeaveT* leave = message.AsLeave()) {
    if (agenda_ && !member.spare && !leave->culprit.empty()) {
      return conclude(
          {Outcome::Failed, fmt::format("{}: {}", member.name, leave->reason), leave->culprit});
    }
    lose(member, leave->reason);
  } else if (const wire::ReadyT* ready = message.AsReady();
             ready != nullptr && !agenda_ && !member.spare) {
    member.ready = *ready;
    member.is_ready = true;
    if (!members_.missing().empty()) return;
    blaming(kScheduler, [&] { agenda_.emplace(job_, options_.earlier, members_, effects_, now); });
  } else if (const wire::DoneT* done = message.AsDone();
             done != nullptr && agenda_ && member.tasks > 0) {
    take_progress(member, done->progress.get(), now);
    const Agenda::Phase before = agenda_->phase();
    agenda_->done(member, *done, now);
    if (before == agenda_->phase()) return;
    if (agenda_->phase() == Agenda::Phase::kTraining) meter_.record({}, now);
    if (agenda_->phase() == Agenda::Phase::kSaving) effects_.note(progress_line(status(now)));
  } else if (const wire::FailureT* failure = message.AsFailure()) {
    conclude({failure->outcome == Outcome::BadInput ? Outcome::BadInput : Outcome::Failed,
              fmt::format("{}: {}", member.name, failure->message),
              failure->culprit.empty() ? member.name : failure->culprit});
  } else {
    lose(member, "it spoke out of turn");
  }
}

void Coordinator::take_progress(Member& member, const wire::ProgressT* progress, double now) {
  if (progress == nullptr || !agenda_) return;
  const bool has_new_bad_rows = progress->bad_rows != member.progress.bad_rows;
  const bool has_trained = progress->batches != member.progress.batches;
  member.progress = *progress;
  if (has_trained) meter_.record(agenda_->totals(), now);
  if (has_new_bad_rows) agenda_->check_bad_rows(member);
}

void Coordinator::closed(net::ConnectionId connection, const std::string& reason) {
  if (Member* member = members_.find(connection)) lose(*member, reason);
}

// Until the job starts, a node's place is simply free again.
void Coordinator::lose(Member& member, const std::string& reason) {
  const std::string message = fmt::format("lost {}: {}", member.describe(), reason);
  if (agenda_ && !member.spare) return conclude({Outcome::Failed, message, member.name});
  effects_.note(message);
  effects_.close(member.connection);
  if (const Member* spare = members_.remove(member.connection)) {
    effects_.note(fmt::format("{} takes its place", spare->describe()));
    welcome(*spare);
  }
}

void Coordinator::committed(double now) {
  if (agenda_) blaming(kScheduler, [&] { agenda_->committed(now); });
}

void Coordinator::tick(double now) {
  const cluster::ClusterOptions& limits = job_.cluster;
  if (now - std::exchange(ticked_at_, now) > limits.suspension_limit()) members_.forgive(now);
  if (now - echoed_at_ >= limits.beat_interval()) {
    echoed_at_ = now;
    const wire::EchoT echo{.waiting_for = members_.missing()};
    for (const Member& member : members_.all()) {
      effects_.send(member.connection, cluster::message(echo));
    }
  }
  if (Member* silent = members_.find_silent(now)) {
    return lose(*silent, fmt::format("it has been silent for {:.1f} s; it is frozen or cut off",
                                     now - silent->heard_at));
  }
  if (!agenda_) return await_members(now);
  if (const auto fault = members_.find_stuck(now)) {
    conclude({Outcome::Failed, fault->message, fault->node});
  }
}

void Coordinator::await_members(double now) {
  const std::string missing = members_.missing();
  if (now > join_deadline_) {
    return conclude({Outcome::Failed,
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
      effects_.note(error.what());
    }
  }
  for (const Member& member : members_.all()) {
    effects_.send(member.connection, cluster::message(verdict.stop()));
  }
}

size_t Coordinator::absent() const {
  return members_.vacancies(wire::Role::Worker) + members_.vacancies(wire::Role::Server);
}

Summary Coordinator::summary() const {
  Summary summary = agenda_ ? agenda_->summary() : options_.earlier.trained.value_or(Summary());
  if (!agenda_) summary.on_gpus = options_.earlier.on_gpus;
  summary.verdict = verdict_;
  return summary;
}

std::string Coordinator::state() const {
  constexpr std::array kPhases{"preparing", "training", "saving", "evaluating", "finished"};
  if (verdict_) return verdict_->finished() ? "finished" : "failed";
  return agenda_ ? kPhases.at(static_cast<size_t>(agenda_->phase())) : "joining";
}

wire::StatusT Coordinator::status(double now) const {
  wire::StatusT status;
  status.state = state();
  status.waiting_for = members_.missing();
  for (const Member& member : members_.all()) {
    wire::NodeStatusT node{.name = member.name,
                           .role = member.join.role,
                           .state = member.is_ready ? "idle" : "joining",
                           .host = member.join.host,
                           .pid = member.join.pid,
                           .examples = member.progress.examples,
                           .table_rows = member.progress.table_rows,
                           .silent_seconds = now - member.heard_at};
    if (member.ready.port != 0)
      node.address = net::Address{member.ready.host, member.ready.port}.text();
    if (member.spare) {
      node.state = "spare";
    } else if (agenda_) {
      if (member.join.role == wire::Role::Server) node.state = "serving";
      if (member.tasks > 0) node.state = status.state;
      node.first_lane = static_cast<uint32_t>(agenda_->roster().lanes(member).first);
      node.end_lane = static_cast<uint32_t>(agenda_->roster().lanes(member).end);
      node.threads = static_cast<uint32_t>(agenda_->roster().threads(member));
      node.device = agenda_->roster().describe_device(member);
    }
    status.nodes.push_back(std::make_unique<wire::NodeStatusT>(std::move(node)));
  }
  if (agenda_) {
    status.step = agenda_->step();
    status.steps = agenda_->steps();
    status.examples = agenda_->totals().examples;
    meter_.fill(status);
  }
  return status;
}

}  // namespace flotilla::roles
