#pragma once

#include <cstddef>
#include <optional>

#include "cluster/variables.h"
#include "roles/job/job.h"
#include "roles/run/verdict.h"

namespace flotilla::launch {

struct Options {
  std::optional<size_t> workers;
  std::optional<size_t> servers;
  std::string hosts_file;  // Empty: all on this host.
  std::string ssh_config;
  std::optional<size_t> accelerators;
  std::vector<std::string> program;  // With its arguments. If there is one, it is the workers.
};

// Runs a job on a cluster of child processes, here or over ssh, and leaves none of them running.
// The scheduler runs here, and shows its progress and results. The verdict has a message only if
// the scheduler could not give one.
roles::Verdict launch(roles::JobArguments arguments, const Options& options,
                      const cluster::Variables& variables);

}  // namespace flotilla::launch
