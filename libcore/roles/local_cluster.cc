#include "roles/local_cluster.h"

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/host.h"
#include "base/log.h"

namespace flotilla::roles {
namespace {

constexpr double kNodeGraceSeconds = 1;  // To follow the scheduler's end.
constexpr double kQuickSeconds = 1;
constexpr int kMostQuickDeaths = 10;

std::filesystem::file_time_type written_at(const Path& file) {
  std::error_code ignored;
  return std::filesystem::last_write_time(file, ignored);
}

std::vector<std::string> scheduler_arguments(const JobArguments& job) {
  std::vector<std::string> arguments{"--output", job.output};
  for (const std::string& text : job.assignments)
    arguments.insert(arguments.end(), {"--set", text});
  for (const std::string& file : job.files) arguments.push_back(Path(".") / file);
  return arguments;
}

}  // namespace

LocalCluster::LocalCluster(const Job& job, const JobArguments& arguments,
                           std::vector<std::string> environment)
    : limits_(job.cluster),
      output_{arguments.output},
      summary_time_(written_at(output_.summary())),
      environment_(std::move(environment)),
      scheduler_{"the scheduler", options("ms-sched", "MS_SCHED", scheduler_arguments(arguments))} {
  start(scheduler_);
}

void LocalCluster::add_nodes(const char* program, const char* role, size_t count) {
  for (size_t rank = 0; rank < count; ++rank) {
    Daemon& node = nodes_.emplace_back(
        Daemon{fmt::format("{}-{}", program, rank), options(program, role, {})});
    node.options.environment.push_back(fmt::format("MS_NODE_ID={}", rank));
    node.options.captured = true;
    start(node);
  }
}

Child::Options LocalCluster::options(const char* program, const char* role,
                                     std::vector<std::string> arguments) const {
  Child::Options result{std::filesystem::read_symlink("/proc/self/exe").parent_path() / program,
                        std::move(arguments), environment_};
  result.environment.push_back(fmt::format("MS_ROLE={}", role));
  return result;
}

void LocalCluster::start(Daemon& daemon) {
  daemon.child = std::make_unique<Child>(daemon.options);
  daemon.started_at = monotonic_seconds();
}

// The scheduler writes it before any node hears of it.
bool LocalCluster::has_verdict() const {
  if (written_at(output_.summary()) == summary_time_) return false;
  const std::optional<Summary> summary = Summary::read(output_.summary());
  return summary && summary->verdict;
}

void LocalCluster::forward_signal() {
  const int signals = caught_signal() == 0 ? 0 : is_signal_repeated() ? 2 : 1;
  if (std::exchange(signals_forwarded_, signals) < signals)
    scheduler_.child->send_signal(caught_signal());
}

bool LocalCluster::tend(Daemon& daemon) {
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
Verdict LocalCluster::wait() {
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); };
  for (; tend(scheduler_); pause()) {
    forward_signal();
    for (Daemon& node : nodes_) tend(node);
  }
  const double deadline = monotonic_seconds() + kNodeGraceSeconds;
  for (Daemon& node : nodes_) {
    while (!node.child->has_ended() && monotonic_seconds() < deadline) pause();
  }
  return verdict();
}

Verdict LocalCluster::verdict() {
  for (const Daemon& node : nodes_) {
    // A node that ends as the scheduler does has nothing to add to its account.
    if (node.child->fatal_signal() == 0 || caught_signal() != 0) continue;
    std::fputs(node.child->last_words().c_str(), stderr);
    log::warning("{} (pid {}) {}", node.name, node.child->pid(), node.child->describe_end());
  }
  const Child& scheduler = *scheduler_.child;
  const std::optional<int> code = scheduler.exit_code();
  if (code == 0) return {};
  if (code || caught_signal() != 0)
    return {code == 2 ? wire::Outcome::BadInput : wire::Outcome::Failed};
  return {wire::Outcome::Failed,
          fmt::format("the scheduler (pid {}) {}", scheduler.pid(), scheduler.describe_end()),
          kScheduler};
}

}  // namespace flotilla::roles
