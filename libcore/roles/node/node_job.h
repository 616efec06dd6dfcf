#pragma once

#include <optional>
#include <string>

#include "roles/job/job.h"

namespace flotilla::roles {

// What a pserver's or a worker's own command line says of the job. With no file it says only what
// differs from the scheduler's job, and that is usually nothing.
class NodeJob {
 public:
  // Checks what it can before the scheduler is there.
  explicit NodeJob(const JobArguments& arguments);

  // The time-outs that hold until the scheduler has answered.
  const cluster::ClusterOptions& limits() const { return limits_; }

  // The job that this node runs. Throws InputError unless it agrees with the scheduler's.
  Job agree_with(const std::string& scheduler_yaml, const std::string& choice = "") const;

 private:
  config::Value source_;
  std::optional<Job> whole_;
  cluster::ClusterOptions limits_;
};

}  // namespace flotilla::roles
