// The `strategy` section of a job: the fields of Paddle Fleet's DistributedStrategy.
#pragma once

#include <cstddef>

#include "collective/options.h"
#include "graph/passes.h"
#include "optim/large_batch.h"
#include "train/exchange_options.h"
#include "train/step_options.h"

namespace flotilla::roles {

struct Strategy {
  enum class Mode { kCollective, kPs, kPipeline, kHeter };

  void declare(config::Section& section);
  // Makes the fields agree, or throws. `job` is the whole job as it was written.
  void resolve(const config::Value& job);
  // Throws unless a cluster with this many pservers can follow the strategy.
  void check_cluster(size_t servers) const;
  size_t default_servers() const { return has_dense_on_workers() || is_hogwild() ? 0 : 1; }
  bool has_dense_on_workers() const { return mode == Mode::kCollective || mode == Mode::kPipeline; }
  bool is_heter() const { return mode == Mode::kHeter; }
  bool is_hogwild() const {
    return exchange.device_worker == train::ExchangeOptions::DeviceWorker::kHogwild;
  }

  bool may_change(const char* what) const;

  Mode mode = Mode::kCollective;
  bool enable_ps = false;
  bool sync = false;
  bool async = true;
  bool elastic = false;
  bool is_auto = false;  // Once it has chosen, the job is another, in which this is false.
  std::vector<std::string> auto_may_change;
  collective::Options allreduce;
  train::ExchangeOptions exchange;
  optim::LargeBatch large_batch;
  train::StepOptions step;
  graph::Passes passes;
};

// Throws InputError at `one`.
[[noreturn]] void refuse_pair(const config::Value& one, const std::string& other, const char* why);

}  // namespace flotilla::roles
