// The description of a job on its cluster, as Paddle's DistributedJobInfo has it.
#pragma once

#include "roles/job/job.h"

namespace flotilla::roles {

// Who takes part.
struct Cast {
  bool operator==(const Cast&) const = default;

  std::vector<std::string> workers;  // Their addresses.
  std::vector<std::string> servers;
  graph::Staging staging;  // Empty unless the job is a pipeline.
  std::vector<std::string> accelerators;
};

// The text of job_info.yaml.
std::string write_job_info(const Job& job, const Cast& cast);

// The distributed program, in the language of Graphviz.
std::string draw_program(const Job& job, const Cast& cast);

}  // namespace flotilla::roles
