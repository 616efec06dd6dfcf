#include "roles/scheduler/candidate.h"

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "net/interface.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {
namespace {

constexpr std::chrono::milliseconds kStandbyPause{200};
constexpr std::array<std::string_view, 3> kOutcomeWords{"finished", "failed", "refused"};

// Returns the address that the name stands for.
std::string try_listening(const std::string& host, const net::Security& security) {
  net::Mailbox unused(0, 0);
  return net::Network(security).listen({host}, unused).host;
}

std::string size_words(const cluster::Environment& environment) {
  return fmt::format(", for {} and {}", counted(environment.workers, "worker"),
                     counted(environment.servers, "pserver"));
}

}  // namespace

Candidate::Candidate(const Job& job, std::string output, const cluster::Environment& environment,
                     watch::Monitor& monitor)
    : job_(job),
      output_(std::move(output)),
      environment_(environment),
      monitor_(monitor),
      election_(environment.etcd,
                fmt::format("pid {} on {}{}", ::getpid(), host_name(), size_words(environment)),
                job.cluster.node_timeout / 3) {}

// Hosts may share one file of variables, in which MS_SCHED_HOST can name only one of them.
void Candidate::choose_host() {
  const std::string& named = environment_.scheduler.host;
  const std::string& bound = environment_.bind_host;
  const auto is_loopback = [](const std::string& host) {
    return net::interface_of(host).is_loopback;
  };
  host_ = environment_.etcd->local_host();
  try {
    if (!named.empty() && !net::is_wildcard(named) &&
        (!is_loopback(try_listening(named, environment_.security.trusting(true))) ||
         is_loopback(host_))) {
      host_ = named;
    }
  } catch (const Error&) {  // It is another's.
  }
  if (!bound.empty() && !net::is_wildcard(bound)) host_ = bound;
  try_listening(own_address().host, environment_.security.trusting(job_.cluster.trust_network));
}

net::Address Candidate::own_address() const {
  net::Address address = environment_.scheduler;
  if (!net::is_wildcard(address.host)) address.host = host_;
  if (!environment_.bind_host.empty()) address.host = environment_.bind_host;
  return address;
}

void Candidate::publish(net::Address bound) {
  bound.host = environment_.advertise_host.empty() ? host_ : environment_.advertise_host;
  election_.publish(bound);
}

// The other job's leader may be dead, or have yet to write its journal. Its standbys come first.
bool Candidate::defers_to_another_job(const cluster::Election::Outcome& outcome) {
  const bool is_other_size = outcome.leader && !job_.strategy.elastic &&
                             !outcome.leader->ends_with(size_words(environment_));
  const bool differs =
      is_other_size ||
      (outcome.journal && outcome.journal->find(settings_hash(job_)) == std::string::npos);
  const double now = monotonic_seconds();
  differs_since_ = differs ? std::optional(differs_since_.value_or(now)) : std::nullopt;
  if (!differs || now - differs_since_.value_or(now) < std::max(job_.cluster.node_timeout, 4.0))
    return differs;
  if (!outcome.leader) return false;
  throw InputError(
      "the scheduler that leads {} in etcd ({}) runs another job, or size of cluster; give this "
      "one "
      "the same, or another MS_ETCD_PREFIX",
      environment_.etcd->options().prefix, *outcome.leader);
}

void Candidate::check_against_leader(const cluster::Election::Outcome& outcome) {
  if (has_met_leader_ || !outcome.address) return;
  has_met_leader_ = true;
  if (!output_.empty()) {
    const OutputPaths paths = OutputPaths::choose(output_, job_);
    make_folder(paths.folder);
    paths.probe();
  }
  try {
    net::Mailbox unused(0, 0);
    net::Network(environment_.security).connect(*outcome.address, unused, 1);
  } catch (const InputError& error) {
    throw InputError("cannot stand by for the scheduler at {}: {}", outcome.address->text(),
                     error.what());
  } catch (const Error&) {  // It may be gone, or behind a firewall.
  }
}

std::optional<cluster::Election::Outcome> Candidate::try_for_lead() {
  const cluster::Election::Outcome outcome = election_.look();
  if (host_.empty()) choose_host();
  if (outcome.verdict && !differs_since_) return outcome;
  if (defers_to_another_job(outcome)) {
    pause(fmt::format("waiting, as {} in etcd holds another job",
                      environment_.etcd->options().prefix));
  } else if (outcome.leader) {
    check_against_leader(outcome);
    pause(fmt::format("standing by, while another leads ({})", *outcome.leader));
  } else if (auto won = election_.stand()) {
    won->verdict.reset();
    return won;
  }
  return std::nullopt;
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
    try {
      if (const auto outcome = try_for_lead()) return *outcome;
      heard_at = monotonic_seconds();
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      if (monotonic_seconds() - heard_at > patience)
        throw Error("gave up after {} s: {}", patience, error.what());
      pause(error.what());
    }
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
