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
constexpr double kQuickSeconds = 1;
constexpr double kRemotePauseSeconds = 2;
constexpr int kMostQuickDeaths = 10;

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
  for (Daemon& node : nodes_)
    node.options.script ? node.child->tell("\n") : node.child->send_signal(SIGHUP);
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
  if (caught_signal() != 0 || limits_.recovery_timeout == 0 ||
      daemon.quick_deaths > kMostQuickDeaths)
    return !is_scheduler;
  // A node that exits by itself may only be following a scheduler that is about to.
  const bool is_quick = monotonic_seconds() - daemon.started_at < kQuickSeconds;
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

// The daemons keep each other's deadlines, so the scheduler ends whatever happens to the others.
Verdict Supervisor::wait() {
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); };
  for (; tend(scheduler_); pause()) {
    forward_signal();
    for (Daemon& node : nodes_)
      node.options.script ? tend_remote(node) : static_cast<void>(tend(node));
  }
  const double deadline = monotonic_seconds() + kNodeGraceSeconds;
  for (Daemon& node : nodes_) {
    while (!node.child->has_ended() && monotonic_seconds() < deadline) pause();
  }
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
  if (code == 0) return {};
  if (has_refusal_) return {wire::Outcome::BadInput};
  if (code || caught_signal() != 0)
    return {code == 2 ? wire::Outcome::BadInput : wire::Outcome::Failed};
  return {wire::Outcome::Failed,
          fmt::format("the scheduler (pid {}) {}", scheduler.pid(), scheduler.describe_end()),
          roles::kScheduler};
}

}  // namespace flotilla::launch
