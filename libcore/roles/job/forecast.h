// How fast a job would train on a cluster that has been measured, and whether it would fit.
#pragma once

#include <cmath>

#include "roles/job/id_census.h"

namespace flotilla::roles {

// Each figure is that of the slowest or the smallest node.
struct Measures {
  struct Link {
    double round_trip = 0;
    double bytes_per_second = HUGE_VAL;
  };

  size_t workers = 1;  // Without the accelerators.
  size_t accelerators = 0;
  size_t servers = 0;
  size_t lanes = 1;
  size_t threads = 1;       // Of a node that computes the layers.
  size_t shared_cores = 0;  // Unless it is 0, all nodes have these between them.
  bool on_gpus = false;
  bool has_trained = false;  // If so, its mathematics must stay.
  double worker_memory = HUGE_VAL;
  double server_memory = HUGE_VAL;
  double gpu_memory = HUGE_VAL;
  std::vector<IdCensus::Table> tables;  // Empty if the data could not be sampled.
  Link among_workers;
  Link to_servers;
  std::vector<double> node_seconds;  // For one row. The next is empty unless bf16 was tried.
  std::vector<double> bf16_seconds;
  double memory_bytes_per_second = HUGE_VAL;
};

struct Forecast {
  double examples_per_second = 0;
  double missing_bytes = 0;
  const char* short_role = "worker";  // Which lacks those.
};

// A pipeline must have its cut.
Forecast forecast(const Job& job, const Measures& measures);

}  // namespace flotilla::roles
