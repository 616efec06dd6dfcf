// The commands that train nothing. Each prints its result on standard output, or throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cluster/environment.h"
#include "roles/job/job.h"
#include "roles/run/verdict.h"

namespace flotilla::roles {

struct CheckOptions {
  // With neither, the plan is for one process.
  std::optional<size_t> workers;
  std::optional<size_t> servers;
  std::optional<size_t> accelerators;
  bool skips_data = false;
  std::optional<uint64_t> table_rows;  // In place of an estimate from the data.
  // Each is printed in place of the job and its plan.
  bool prints_job_info = false;
  bool prints_dot = false;
};

// The resolved job as YAML that can be run, with its plan in comments.
void check(const JobArguments& arguments, const CheckOptions& options);

void status(const cluster::Variables& variables, bool as_json);
void print_job_info(const cluster::Variables& variables);

// Returns once the node has handed its work over and left.
Verdict drain(const cluster::Variables& variables, const std::string& node);

// Throws unless the daemon at this host's MS_HTTP_PORT is healthy.
void check_health(const cluster::Variables& variables);

void print_password(const cluster::Variables& variables);

// Lists and verifies a run's folder, its checkpoints, one of them, or a model. Throws InputError
// afterwards if any is not sound.
void inspect(const std::string& folder);

// Returns a stopped run on dated data to the end of a pass.
void rollback(const std::string& folder, const std::string& pass);

struct DumpArguments {
  std::string model;
  std::string name;  // Of a sparse parameter, a table or a column.
  std::string file;
  std::string format = "auto";
};
void dump_table(const DumpArguments& arguments);

void preview(const JobArguments& arguments, uint64_t rows);

}  // namespace flotilla::roles
