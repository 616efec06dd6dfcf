#include "client/host.h"

#include "base/log.h"
#include "base/text.h"
#include "roles/commands/alone.h"

namespace flotilla::client {
namespace {

// RANK is what torchrun and its like set.
cluster::Environment environment_of(const cluster::Variables& variables) {
  const std::string role = lowercase(variables.get("MS_ROLE").value_or("worker"));
  if (!role.ends_with("worker"))
    throw InputError(
        "{} is {}, and a program can only be a worker; start `pserver` and `ms-sched` "
        "for the other roles",
        variables.spelling("MS_ROLE"), quote(variables.get("MS_ROLE").value_or("")));
  cluster::Environment environment =
      cluster::Environment::read(variables, cluster::Daemon::kWorker);
  const char* name = variables.get("MS_NODE_ID") ? "MS_NODE_ID" : "RANK";
  if (variables.get(name))
    environment.node_id =
        std::to_string(variables.number(name, "this program's rank", 0, environment.workers - 1));
  return environment;
}

}  // namespace

Host::Host(const Options& options) {
  const cluster::Variables variables;
  roles::JobArguments job{options.job_files, options.settings, options.output};
  job.assignments.emplace_back("trainer.own_loop=true");
  std::function<roles::Verdict()> run;
  if (options.heeds_variables && cluster::describes_cluster(variables)) {
    if (equal_ignoring_case(variables.get("MS_LOG_FORMAT").value_or(""), "json")) log::use_json();
    job.settings = cluster::read_job_settings(variables, !job.files.empty());
    job.load();
    run = [job, desk = desk_, environment = environment_of(variables)] {
      return roles::run_node(wire::Role::Worker, job, environment, desk);
    };
  } else {
    if (job.output.empty()) {
      job.output = scratch_ =
          std::filesystem::temp_directory_path() / ("flotilla-" + random_hex(8));
      job.settings = {"checkpoint.every_seconds=0"};
    }
    roles::Job::load(job);
    log::hush();
    run = [job, desk = desk_] { return roles::run_alone(job, {}, desk); };
  }
  thread_ = std::thread([run, desk = desk_] {
    name_thread("flotilla");
    try {
      desk->end(run());
    } catch (const std::exception& error) {
      desk->end(roles::Verdict::of(error));
    }
  });
}

Host::~Host() {
  stop();
}

void Host::stop() {
  std::call_once(stopping_, [&] {
    desk_->leave();
    thread_.join();
    std::error_code ignored;
    if (keeps_nothing()) std::filesystem::remove_all(scratch_, ignored);
  });
}

}  // namespace flotilla::client
