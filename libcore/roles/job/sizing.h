// What a job asks of each node. test/bench/run checks these estimates against real runs.
#pragma once

#include <string>
#include <vector>

#include "roles/job/id_census.h"

namespace flotilla::roles {

struct ClusterSize {
  size_t workers = 1;
  size_t servers = 0;
  size_t lanes = 1;
  size_t threads = 1;  // Of each worker.
  bool on_gpus = false;
  // In a pipeline the job is that of this stage, and `workers` are those that have it.
  size_t stage = 0;
  size_t stages = 1;
};

// The limit of this process's control group, or else the host's.
uint64_t usable_memory();

// Throws InputError, with the size, if a worker's CPUs need more for the dense weights and the
// activations alone than this host has. `data_rows` is 0 if they have not been counted.
void check_memory(const Job& job, const ClusterSize& size, uint64_t data_rows);

// In bytes, of the busiest node of a role. Traffic is for a step.
struct Needs {
  double memory = 0;
  double sent = 0;
  double received = 0;
  double device_memory = 0;  // The least for the dense parameters and the activations.
};
// A worker's, and a pserver's.
std::pair<Needs, Needs> estimate_needs(const Job& job, const ClusterSize& size,
                                       const IdCensus& ids);

// The memory and the traffic of the busiest node of each role, and the rate that links allow.
std::vector<std::string> describe_needs(const Job& job, const ClusterSize& size,
                                        const IdCensus& ids);

}  // namespace flotilla::roles
