#include "launch/supervisor.h"

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"

namespace flotilla::launch {
namespace {

using roles::Summary;
using roles::Verdict;

constexpr double kNodeGraceSeconds = 1;  // To follow the scheduler's end.
constexpr double kProgramGraceSeconds = 5;
constexpr double kQuickSeconds = 1;
constexpr double kRemotePauseSeconds = 2;
constexpr int kMostQuickDeaths = 10;
constexpr std::chrono::milliseconds kSupervisorTurn{10};

std::filesystem::file_time_type written_at(const Path& file) {
  std::error_code ignored;
  return std::filesystem::last_write_time(file, ignored);
}

}  // namespace

Supervisor::Supervisor(const cluster::ClusterOptions& limits, roles::OutputPaths output,
                       Child::Options scheduler)
    : limits_(limits),
      output_(std::move(output)),
      summary_time_(written_at(output_.summary())),
      scheduler_{"the scheduler", std::move(scheduler)} {
  start(scheduler_);
}

void Supervisor::add_node(std::string name, Child::Options options) {
  start(nodes_.emplace_back(Daemon{std::move(name), std::move(options)}));
}

void Supervisor::add_program(std::string name, Child::Options options) {
  add_node(std::move(name), std::move(options));
  nodes_.back().is_program = true;
}

void Supervisor::start(Daemon& daemon) {
  daemon.child = std::make_unique<Child>(daemon.options);
  daemon.started_at = monotonic_seconds();
  daemon.ended_at.reset();
}

// The scheduler writes it before any node hears of it.
bool Supervisor::has_verdict() const {
  if (written_at(output_.summary()) == summary_time_) return false;
  const std::optional<Summary> summary = Summary::read(output_.summary());
  return summary && summary->verdict;
}

void Supervisor::forward_signal() {
  const int signals = caught_signal() == 0 ? 0 : is_signal_repeated() ? 2 : 1;
  if (std::exchange(signals_forwarded_, signals) < signals)
    scheduler_.child->send_signal(caught_signal());
  if (!take_hangup()) return;
  scheduler_.child->send_signal(SIGHUP);
  for (Daemon& node : nodes_) {
    if (node.is_program) continue;
    node.options.script ? node.child->tell("\n") : node.child->send_signal(SIGHUP);
  }
}

// Its host may be down for a while, so it is tried for as long as the scheduler waits.
void Supervisor::tend_remote(Daemon& node) {
  Child& child = *node.child;
  if (!child.has_ended() || child.exit_code() == 0 || caught_signal() != 0 || has_refusal_) return;
  node.ended_at = node.ended_at.value_or(monotonic_seconds());
  if (monotonic_seconds() - *node.ended_at < kRemotePauseSeconds || has_verdict()) return;
  const std::string words = split(trim(child.last_words()), '\n').back();
  has_refusal_ = child.exit_code() == 2;
  if (has_refusal_) {
    log::write(log::Level::kError,
               fmt::format("{} cannot run, so the job is stopped: {}", node.name, words));
    return scheduler_.child->send_signal(SIGTERM);
  }
  log::warning("{} {} ({}); starting it again", node.name, child.describe_end(), words);
  start(node);
}

bool Supervisor::tend(Daemon& daemon) {
  Child& child = *daemon.child;
  if (!child.has_ended()) {
    if (child.frozen_seconds() > limits_.node_timeout) child.send_signal(SIGKILL);
    return true;
  }
  const bool is_scheduler = &daemon == &scheduler_;
  const int signal = child.fatal_signal();
  if (is_scheduler && (signal == 0 || signal == SIGINT || signal == SIGTERM)) return false;
  if (caught_signal() != 0 || limits_.recovery_timeout == 0 || !program_fault_.empty() ||
      daemon.quick_deaths > kMostQuickDeaths)
    return !is_scheduler;
  // A node that exits by itself may only be following a scheduler that is about to.
  const bool is_quick = monotonic_seconds() - daemon.started_at < kQuickSeconds;
  if (daemon.is_program && has_verdict()) return true;
  if (!is_scheduler && signal == 0 && (child.exit_code() != 1 || is_quick || has_verdict()))
    return true;

  daemon.quick_deaths = is_quick ? daemon.quick_deaths + 1 : 0;
  const bool gives_up = daemon.quick_deaths > kMostQuickDeaths;
  if (signal != SIGKILL && signal != SIGTERM && signal != 0)
    std::fputs(child.last_words().c_str(), stderr);
  log::warning("{} (pid {}) {}; {}", daemon.name, child.pid(), child.describe_end(),
               gives_up ? "it keeps dying, so the job is stopped" : "starting it again");
  gives_up ? scheduler_.child->send_signal(SIGTERM) : start(daemon);
  return true;
}

// It may only be following the scheduler, which gets a moment to say so. Over ssh, a status above
// 128 stands for a signal or a broken link.
bool Supervisor::tend_program(Daemon& program) {
  Child& child = *program.child;
  const std::optional<int> code = child.has_ended() ? child.exit_code() : std::nullopt;
  if (!code || (program.options.script && *code > 128)) return false;
  program.ended_at = program.ended_at.value_or(monotonic_seconds());
  if (monotonic_seconds() - *program.ended_at < kNodeGraceSeconds / 2 || !program_fault_.empty() ||
      caught_signal() != 0 || has_verdict())
    return true;
  std::fputs(child.last_words().c_str(), stderr);
  const char* advice = "";
  if (*code == Child::kNotFound) advice = ", as a command that is not on PATH does";
  if (*code == 0)
    advice =
        " before the job's end; in Python, call flotilla.set_ps_context(enable_ps=True) first, "
        "and in C++, close() the client last";
  program_fault_ = fmt::format("{} {}{}", program.name, child.describe_end(), advice);
  log::warning("{} {}, so the job is stopped", program.name, child.describe_end());
  scheduler_.child->send_signal(SIGTERM);
  return true;
}

// After a job that has just finished, a program may have more to do.
void Supervisor::await_nodes() {
  const double start = monotonic_seconds();
  const bool has_finished = scheduler_.child->exit_code() == 0 && has_verdict();
  for (Daemon& node : nodes_) {
    const auto patience = [&] {
      if (!node.is_program) return kNodeGraceSeconds;
      return has_finished && caught_signal() == 0 ? limits_.progress_timeout : kProgramGraceSeconds;
    };
    while (!node.child->has_ended() && monotonic_seconds() - start < patience())
      std::this_thread::sleep_for(kSupervisorTurn);
    if (!node.is_program || !has_finished || node.child->exit_code() == 0) continue;
    program_fault_ = fmt::format(
        "the job is finished, but {} {}", node.name,
        node.child->has_ended() ? node.child->describe_end() : "has not exited, and is killed");
  }
}

// The daemons keep each other's deadlines, so the scheduler ends whatever happens to the others.
Verdict Supervisor::wait() {
  for (; tend(scheduler_); std::this_thread::sleep_for(kSupervisorTurn)) {
    forward_signal();
    for (Daemon& node : nodes_) {
      if (node.is_program && tend_program(node)) continue;
      node.options.script ? tend_remote(node) : static_cast<void>(tend(node));
    }
  }
  await_nodes();
  return verdict();
}

Verdict Supervisor::verdict() {
  for (const Daemon& node : nodes_) {
    // A node that ends as the scheduler does has nothing to add to its account.
    if (node.child->fatal_signal() == 0 || caught_signal() != 0) continue;
    std::fputs(node.child->last_words().c_str(), stderr);
    log::warning("{} (pid {}) {}", node.name, node.child->pid(), node.child->describe_end());
  }
  const Child& scheduler = *scheduler_.child;
  const std::optional<int> code = scheduler.exit_code();
  if (!program_fault_.empty())
    return {code == 2 ? wire::Outcome::BadInput : wire::Outcome::Failed, program_fault_};
  if (code == 0) return {};
  if (has_refusal_) return {wire::Outcome::BadInput};
  if (code || caught_signal() != 0)
    return {code == 2 ? wire::Outcome::BadInput : wire::Outcome::Failed};
  return {wire::Outcome::Failed,
          fmt::format("the scheduler (pid {}) {}", scheduler.pid(), scheduler.describe_end()),
          roles::kScheduler};
}

}  // namespace flotilla::launch
