#include "roles/candidate.h"

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/output_folder.h"

namespace flotilla::roles {
namespace {

constexpr std::chrono::milliseconds kStandbyPause{200};
constexpr std::array<std::string_view, 3> kOutcomeWords{"finished", "failed", "refused"};

void try_listening(const std::string& host, const net::Security& security) {
  net::Mailbox unused(0, 0);
  net::Network(security).listen({host}, unused);
}

}  // namespace

Candidate::Candidate(const Job& job, const cluster::Environment& environment,
                     watch::Monitor& monitor)
    : job_(job),
      environment_(environment),
      monitor_(monitor),
      election_(environment.etcd, fmt::format("pid {} on {}", ::getpid(), host_name()),
                job.cluster.node_timeout / 3) {}

// Hosts may share one file of variables, in which MS_SCHED_HOST can name only one of them.
void Candidate::choose_host() {
  const net::Security security = environment_.security.trusting(job_.cluster.trust_network);
  const std::string& bound = environment_.bind_host;
  host_ = environment_.etcd->local_host();
  try {
    if (!environment_.scheduler.host.empty()) {
      try_listening(environment_.scheduler.host, security.trusting(true));
      host_ = environment_.scheduler.host;
    }
  } catch (const Error&) {  // It is another's.
  }
  if (!bound.empty() && !net::is_wildcard(bound)) host_ = bound;
  try_listening(own_address().host, security);
}

net::Address Candidate::own_address() const {
  return {environment_.bind_host.empty() ? host_ : environment_.bind_host,
          environment_.scheduler.port};
}

void Candidate::publish(net::Address bound) {
  bound.host = environment_.advertise_host.empty() ? host_ : environment_.advertise_host;
  election_.publish(bound);
}

// The leader may be dead, with its lease yet to run out, or may have yet to write its journal.
void Candidate::check_same_job(const cluster::Election::Outcome& outcome) {
  const double now = monotonic_seconds();
  if (!outcome.journal || outcome.journal->find(settings_hash(job_)) != std::string::npos) {
    differs_since_.reset();
    return;
  }
  differs_since_ = differs_since_.value_or(now);
  if (now - *differs_since_ < std::max(job_.cluster.node_timeout, 4.0)) return;
  throw InputError(
      "the scheduler that leads {} in etcd ({}) runs another job; give this one the same, or "
      "another MS_ETCD_PREFIX",
      environment_.etcd->options().prefix, outcome.leader.value_or(""));
}

void Candidate::pause(const std::string& state) {
  if (std::exchange(state_, state) != state) log::info("{}", state);
  if (monitor_.beat()) {
    monitor_.show({state, "", [](watch::MetricsText& metrics) {
                     metrics.add("flotilla_leader", "Whether this scheduler leads the job.", 0);
                   }});
  }
  std::this_thread::sleep_for(kStandbyPause);
}

cluster::Election::Outcome Candidate::await_lead() {
  for (double heard_at = monotonic_seconds(); caught_signal() == 0;) {
    const double patience =
        host_.empty() ? job_.cluster.join_timeout : job_.cluster.recovery_timeout;
    cluster::Election::Outcome outcome;
    try {
      outcome = election_.stand();
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      if (monotonic_seconds() - heard_at > patience)
        throw Error("gave up after {} s: {}", patience, error.what());
      pause(error.what());
      continue;
    }
    heard_at = monotonic_seconds();
    if (host_.empty()) choose_host();
    if (outcome.verdict || !outcome.leader) return outcome;
    check_same_job(outcome);
    pause(fmt::format("standing by, while {} leads", *outcome.leader));
  }
  throw Error("it was stopped by {} while it did not lead", signal_name(caught_signal()));
}

void Candidate::store_verdict(const Verdict& verdict) {
  election_.store_verdict(fmt::format(
      "{} {}", kOutcomeWords.at(static_cast<size_t>(verdict.outcome)), verdict.message));
}

Verdict Candidate::parse_verdict(const std::string& text) {
  const std::string word = split(text, ' ')[0];
  if (word == kOutcomeWords[0]) return {.message = "the job is finished, under another scheduler"};
  return {word == kOutcomeWords[2] ? wire::Outcome::BadInput : wire::Outcome::Failed,
          "the job has ended under another scheduler:" + text.substr(word.size())};
}

}  // namespace flotilla::roles
