#include "roles/launch.h"

#include <unistd.h>

#include "net/mailbox.h"
#include "net/network.h"
#include "roles/local_cluster.h"

namespace flotilla::roles {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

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
    LocalCluster cluster(job, {arguments.files, arguments.assignments, output.folder},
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
