#include "launch/launch.h"

#include "base/log.h"
#include "base/resources.h"
#include "base/text.h"
#include "cluster/environment.h"
#include "launch/ssh.h"
#include "launch/supervisor.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/job/plan.h"

namespace flotilla::launch {
namespace {

using Map = cluster::Variables::Map;

constexpr const char* kLoopback = "127.0.0.1";

bool starts_with_any(const std::string& name, const char* prefixes) {
  return std::ranges::any_of(split(prefixes, ' '),
                             [&](const std::string& prefix) { return name.starts_with(prefix); });
}

bool is_loopback(const std::string& host) {
  return host.starts_with("127.") || host == "::1" || host == "localhost";
}

std::vector<std::string> entries_of(const Map& variables) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<std::string> scheduler_arguments(const roles::JobArguments& job, const Path& output) {
  std::vector<std::string> arguments{"--output", output};
  for (const std::string& text : job.assignments)
    arguments.insert(arguments.end(), {"--set", text});
  for (const std::string& file : job.files) arguments.push_back(Path(".") / file);
  return arguments;
}

// The commands and variables of each daemon.
class Lineup {
 public:
  Lineup(const roles::Job& job, const Options& options, const cluster::Variables& variables)
      : program_(options.program),
        variables_(variables),
        security_(cluster::read_security(variables)),
        http_(cluster::Watching::read(variables).http_ports) {
    const size_t servers =
        options.accelerators > 0U || !program_.empty() ? 1 : job.strategy.default_servers();
    hosts_ =
        options.hosts_file.empty()
            ? std::vector<Host>{{"", options.workers.value_or(1), options.servers.value_or(servers),
                                 options.accelerators.value_or(0)}}
            : read_hosts(options.hosts_file,
                         {options.workers, options.servers, servers, options.accelerators});
    Host all;
    for (const Host& host : hosts_)
      all = {"", all.workers + host.workers, all.servers + host.servers,
             all.accelerators + host.accelerators};
    job.check_accelerators(all.accelerators);
    all.workers += all.accelerators;
    job.check_cluster(all.workers, all.servers);
    common_ = {{"MS_WORKER_NUM", std::to_string(all.workers)},
               {"MS_SERVER_NUM", std::to_string(all.servers)}};
    inherit(!options.hosts_file.empty());
    if (!options.hosts_file.empty()) reach_hosts(options);
    choose_port();
    if (!program_.empty()) master_port_ = free_port(0);
  }

  bool has_certificates() const { return security_.certificates != nullptr; }

  Child::Options scheduler(std::vector<std::string> arguments) const {
    Map own{{"MS_ROLE", "MS_SCHED"}, {"MS_SCHED_HOST", bind_host_}, {"MS_BIND_HOST", bind_host_}};
    if (http_) own["MS_HTTP_PORT"] = std::to_string(http_->first);
    return local("ms-sched", std::move(own), std::move(arguments));
  }

  void add_nodes(const char* program, const char* role, size_t Host::*count,
                 Supervisor& supervisor) const {
    const bool accelerates = count == &Host::accelerators;
    size_t rank = 0;
    for (const Host& host : hosts_) {
      for (const size_t end = rank + host.*count; rank < end; ++rank) {
        Map own{{"MS_ROLE", role},
                {"MS_NODE_ID", std::to_string(rank)},
                {"MS_SCHED_HOST", ssh_ ? callers_.at(host.name) : kLoopback}};
        if (accelerates) own["MS_WORKER_KIND"] = "accelerator";
        if (http_)
          own["MS_HTTP_PORT"] = http_->last > http_->first
                                    ? fmt::format("{}-{}", http_->first + 1, http_->last)
                                    : "0";
        const std::string watched = variables_.host("MS_HTTP_HOST");
        // One address of this host is none of theirs.
        if (ssh_ && !watched.empty() && !net::is_wildcard(watched) && !is_loopback(watched))
          own["MS_HTTP_HOST"] = kLoopback;
        own.insert(common_.begin(), common_.end());
        const std::string name = fmt::format("{}-{}{}", accelerates ? "accelerator" : program, rank,
                                             ssh_ ? " on " + host.name : "");
        if (count == &Host::workers && !program_.empty()) {
          supervisor.add_program(name, own_program(host, rank, rank + host.workers - end, own));
          continue;
        }
        Child::Options options = ssh_ ? ssh_->daemon(host.name, {program}, entries_of(own), {})
                                      : local(program, own, {});
        options.captured = true;
        supervisor.add_node(name, std::move(options));
      }
    }
  }

 private:
  // It gets the variables of torchrun too, so that it can form a process group.
  Child::Options own_program(const Host& host, size_t rank, size_t local_rank, Map own) const {
    const Host& first =
        *std::ranges::find_if(hosts_, [](const Host& each) { return each.workers > 0; });
    own.insert(
        {{"RANK", std::to_string(rank)},
         {"WORLD_SIZE", common_.at("MS_WORKER_NUM")},
         {"LOCAL_RANK", std::to_string(local_rank)},
         {"LOCAL_WORLD_SIZE", std::to_string(host.workers)},
         {"MASTER_ADDR",
          variables_.get("MASTER_ADDR").value_or(ssh_ ? split(first.name, '@').back() : kLoopback)},
         {"MASTER_PORT", variables_.get("MASTER_PORT").value_or(master_port_)}});
    if (ssh_)
      return ssh_->daemon(host.name, program_, entries_of(own), std::filesystem::current_path());
    own.insert(others_.begin(), others_.end());
    const size_t cores = Cgroup().allowed_cores(usable_cores().size());
    own.emplace("OMP_NUM_THREADS", std::to_string(roles::worker_threads(cores, host.workers)));
    return {program_[0], {program_.begin() + 1, program_.end()}, entries_of(own)};
  }

  // The daemons get none of the variables that place a process in another cluster.
  void inherit(bool is_remote) {
    for (const auto& [name, value] : variables_.all()) {
      if (!starts_with_any(name, "MS_ DMLC_")) others_[name] = value;
      if (starts_with_any(
              name,
              "MS_LOG_ MS_HTTP_HOST MS_TOPO_ MS_NODE_TIMEOUT MS_HEARTBEAT_ MS_RECEIVE_ MS_RETRY_ "
              "MS_DISABLE_ MS_ENABLE_RECOVERY MS_RECOVERY_INTERVAL NCCL_ MS_CLUSTER_TOKEN") ||
          (is_remote && starts_with_any(name, "MS_NODE_PORT MS_INTERFACE"))) {
        common_[name] = value;
      }
      if (name.starts_with("MS_TLS_") && variables_.get(name))
        common_[name] = std::filesystem::absolute(variables_.get(name).value_or(""));
    }
  }

  void reach_hosts(const Options& options) {
    if (!options.ssh_config.empty()) File::open(options.ssh_config);
    ssh_.emplace(options.ssh_config, folder_, entries_of(others_));
    callers_ = ssh_->survey(hosts_);
    const std::string named = variables_.host("MS_SCHED_HOST");
    // Nodes listen where they meet the scheduler, so those of this host must not use loopback.
    const auto outer =
        std::ranges::find_if(callers_, [&](const auto& each) { return !is_loopback(each.second); });
    const std::string first = (outer != callers_.end() ? outer : callers_.begin())->second;
    bind_host_ = named.empty() ? first : named;
    for (auto& [host, caller] : callers_) {
      if (!named.empty() || is_loopback(caller)) caller = named.empty() ? first : named;
      if (caller.empty())
        throw InputError("{} does not say how it reaches this host; set MS_SCHED_HOST", host);
      if (named.empty() && caller != first)
        bind_host_ = first.find(':') == std::string::npos ? "0.0.0.0" : "::";
    }
    if (variables_.get("MS_BIND_HOST")) bind_host_ = variables_.host("MS_BIND_HOST");
    if (!security_.has_credentials()) {
      security_.token = random_hex(32);
      log::info(
          "this job has a token of its own; to use `status` or the page, set "
          "MS_CLUSTER_TOKEN_FILE");
    }
    common_.erase("MS_CLUSTER_TOKEN_FILE");
    common_["MS_CLUSTER_TOKEN"] = "'" + security_.token + "'";  // One pair of quotes is taken off.
  }

  // MS_SCHED_PORT if it is set, so that `ms-sched status` finds the cluster, or else any free port.
  void choose_port() {
    common_["MS_SCHED_PORT"] =
        free_port(variables_.get("MS_SCHED_PORT") ? cluster::read_scheduler_port(variables_) : 0);
  }

  std::string free_port(uint16_t wanted) const {
    net::Mailbox unused(0, 0);
    net::Network network(security_);
    return std::to_string(
        network.listen({bind_host_, wanted}, unused, {.host_variable = "MS_SCHED_HOST"}).port);
  }

  Child::Options local(const char* program, Map own, std::vector<std::string> arguments) const {
    own.insert(common_.begin(), common_.end());
    own.insert(others_.begin(), others_.end());
    return {folder_ / program, std::move(arguments), entries_of(own)};
  }

  const std::vector<std::string> program_;
  const cluster::Variables& variables_;
  const Path folder_ = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  net::Security security_;
  const std::optional<cluster::Ports> http_;
  std::vector<Host> hosts_;
  Map common_;  // For every daemon.
  Map others_;  // For processes on this host.
  std::optional<Ssh> ssh_;
  std::map<std::string, std::string> callers_;
  std::string bind_host_ = kLoopback;
  std::string master_port_;
};

}  // namespace

roles::Verdict launch(roles::JobArguments arguments, const Options& options,
                      const cluster::Variables& variables) {
  if (!options.program.empty()) arguments.assignments.emplace_back("trainer.own_loop=true");
  for (const std::string& file : arguments.files) {
    std::error_code ignored;
    if (options.program.empty() && (file.ends_with(".py") || file == "python" || file == "python3"))
      throw InputError("{} is no job file; put -- before a program, as in -- python train.py",
                       file);
    if (std::filesystem::is_other(file, ignored)) {
      throw InputError("{} is not a regular file; launch reads the job twice, so save it to one",
                       file);
    }
  }
  const roles::Job job = roles::Job::load(arguments);
  if (job.trainer.own_loop && options.program.empty())
    throw InputError("trainer.own_loop needs a program; end the command with -- python train.py");
  const Lineup lineup(job, options, variables);
  if (lineup.has_certificates()) catch_hangups();
  const roles::OutputPaths output = roles::OutputPaths::choose(arguments.output, job);

  roles::Verdict verdict;
  {
    Supervisor supervisor(job.cluster, output,
                          lineup.scheduler(scheduler_arguments(arguments, output.folder)));
    lineup.add_nodes("pserver", "MS_PSERVER", &Host::servers, supervisor);
    lineup.add_nodes("worker", "MS_WORKER", &Host::workers, supervisor);
    lineup.add_nodes("worker", "MS_WORKER", &Host::accelerators, supervisor);
    verdict = supervisor.wait();
  }
  if (!verdict.message.empty()) {
    std::optional<roles::Summary> summary = roles::Summary::read(output.summary());
    if (summary && !summary->verdict) {
      summary->verdict = verdict;
      summary->write(output.summary());
    }
  }
  return verdict;
}

}  // namespace flotilla::launch
