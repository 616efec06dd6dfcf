#include "roles/launch.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/child.h"
#include "roles/output_folder.h"

namespace flotilla::roles {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
// Once one daemon has ended, how long the others get to follow.
constexpr double kSchedulerGraceSeconds = 5;
constexpr double kNodeGraceSeconds = 1;

// MS_SCHED_PORT if it is set, so that `ms-sched status` finds the cluster, or else any free port.
uint16_t choose_port(const cluster::Variables& variables) {
  net::Mailbox unused(0, 0);
  net::Network network("");
  const uint16_t wanted = variables.get("MS_SCHED_PORT") ? variables.scheduler_port() : 0;
  return network.listen({kLoopback, wanted}, unused).port;
}

// The children inherit all but the variables of another cluster. They keep its token.
std::vector<std::string> common_environment(uint16_t port, size_t workers, size_t servers) {
  std::vector<std::string> environment{
      fmt::format("MS_SCHED_HOST={}", kLoopback), fmt::format("MS_SCHED_PORT={}", port),
      fmt::format("MS_WORKER_NUM={}", workers), fmt::format("MS_SERVER_NUM={}", servers)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("MS_") || text.starts_with("MS_CLUSTER_TOKEN"))
      environment.emplace_back(text);
  }
  return environment;
}

template <class Condition>
bool wait_until(double seconds, const Condition& condition) {
  const double deadline = monotonic_seconds() + seconds;
  while (!condition()) {
    if (monotonic_seconds() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

class LocalCluster {
 public:
  LocalCluster(const JobArguments& job, std::vector<std::string> environment)
      : environment_(std::move(environment)),
        scheduler_(options("ms-sched", "MS_SCHED", scheduler_arguments(job))) {}

  void add_nodes(const char* program, const char* role, size_t count) {
    for (size_t rank = 0; rank < count; ++rank) {
      Child::Options node = options(program, role, {});
      node.environment.push_back(fmt::format("MS_NODE_ID={}", rank));
      node.captured = true;
      nodes_.emplace_back(std::move(node));
      names_.push_back(fmt::format("{}-{}", program, rank));
    }
  }

  // The daemons keep each other's deadlines, so one of them ends whatever happens to the others.
  Verdict wait() {
    const auto has_ended = [](Child& child) { return child.has_ended(); };
    const auto is_ending = [&] {
      return caught_signal() != 0 || scheduler_.has_ended() ||
             std::any_of(nodes_.begin(), nodes_.end(), has_ended);
    };
    while (!is_ending()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (caught_signal() != 0) scheduler_.send_signal(caught_signal());
    wait_until(kSchedulerGraceSeconds, [&] { return scheduler_.has_ended(); });
    wait_until(kNodeGraceSeconds,
               [&] { return std::all_of(nodes_.begin(), nodes_.end(), has_ended); });
    return verdict();
  }

 private:
  static std::vector<std::string> scheduler_arguments(const JobArguments& job) {
    std::vector<std::string> arguments{"--output", job.output};
    for (const std::string& text : job.assignments)
      arguments.insert(arguments.end(), {"--set", text});
    for (const std::string& file : job.files) arguments.push_back(Path(".") / file);
    return arguments;
  }

  Child::Options options(const char* program, const char* role,
                         std::vector<std::string> arguments) const {
    Child::Options result{std::filesystem::read_symlink("/proc/self/exe").parent_path() / program,
                          std::move(arguments), environment_};
    result.environment.push_back(fmt::format("MS_ROLE={}", role));
    return result;
  }

  Verdict verdict() {
    const std::optional<int> code = scheduler_.exit_code();
    for (size_t i = 0; i < nodes_.size() && caught_signal() == 0; ++i) {
      // A node that ends as the scheduler does has nothing to add to its account.
      Child& node = nodes_[i];
      if (!node.has_ended() || (node.exit_code() && scheduler_.has_ended())) continue;
      std::fputs(node.last_words().c_str(), stderr);
      log::warning("{} (pid {}) {}", names_[i], node.pid(), node.describe_end());
    }
    if (code == 0) return {};
    if (code) return {code == 2 ? wire::Outcome::BadInput : wire::Outcome::Failed};
    if (scheduler_.has_ended() && caught_signal() != 0) return {wire::Outcome::Failed};
    return {wire::Outcome::Failed,
            fmt::format("the scheduler (pid {}) {}", scheduler_.pid(),
                        scheduler_.has_ended() ? scheduler_.describe_end()
                                               : "did not end the job when a node had gone"),
            kScheduler};
  }

  const std::vector<std::string> environment_;
  Child scheduler_;
  std::deque<Child> nodes_;
  std::vector<std::string> names_;
};

}  // namespace

Verdict launch(const JobArguments& arguments, size_t workers, std::optional<size_t> wanted_servers,
               const cluster::Variables& variables) {
  for (const std::string& file : arguments.files) {
    std::error_code ignored;
    if (std::filesystem::is_other(file, ignored)) {
      throw InputError("{} is not a regular file; launch reads the job twice, so save it to one",
                       file);
    }
  }
  const Job job = Job::load(arguments);
  const size_t servers = wanted_servers.value_or(job.strategy.default_servers());
  job.check_cluster(workers, servers);
  variables.token();
  const uint16_t port = choose_port(variables);
  const OutputPaths output = OutputPaths::choose(arguments.output, job);

  Verdict verdict;
  {
    LocalCluster cluster({arguments.files, arguments.assignments, output.folder},
                         common_environment(port, workers, servers));
    cluster.add_nodes("pserver", "MS_PSERVER", servers);
    cluster.add_nodes("worker", "MS_WORKER", workers);
    verdict = cluster.wait();
  }
  if (!verdict.message.empty()) {
    std::optional<Summary> summary = Summary::read(output.summary());
    if (summary && !summary->verdict) {
      summary->verdict = verdict;
      summary->write(output.summary());
    }
  }
  return verdict;
}

}  // namespace flotilla::roles
