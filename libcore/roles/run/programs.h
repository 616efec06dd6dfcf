// What a job does, as programs for people to read. Nothing runs them.
#pragma once

#include "roles/run/job_info.h"

namespace flotilla::roles {

struct Instruction {
  // "hidden1 = dense(x, hidden1.weight)  # [64]"
  std::string text() const;
  // The same without what it reads, and with few of what it writes.
  std::string label() const;

  std::string verb;
  std::vector<std::string> writes;
  std::vector<std::string> reads;
  std::string remark;
  bool is_outlet = false;        // It leaves what it writes for another routine.
  std::optional<size_t> source;  // The routine whose outlets it reads.
};

struct Routine {
  std::string place;
  std::vector<Instruction> instructions;
};

std::vector<Routine> startup_program(const Job& job);
std::vector<Routine> forward_program(const Job& job);
// One step: a routine for each stage, and then one for the shards if there are any.
std::vector<Routine> distributed_program(const Job& job, const Cast& cast);

}  // namespace flotilla::roles
