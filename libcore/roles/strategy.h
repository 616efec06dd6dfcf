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
  enum class Mode { kCollective, kPs, kPipeline };

  void declare(config::Section& section);
  // Makes the fields agree, or throws. `job` is the whole job as it was written.
  void resolve(const config::Value& job);
  // Throws unless a cluster with this many pservers can follow the strategy.
  void check_cluster(size_t servers) const;
  size_t default_servers() const { return mode == Mode::kPs && !is_hogwild() ? 1 : 0; }
  bool has_dense_on_workers() const { return mode != Mode::kPs; }
  bool is_hogwild() const {
    return exchange.device_worker == train::ExchangeOptions::DeviceWorker::kHogwild;
  }

  Mode mode = Mode::kCollective;
  bool enable_ps = false;
  bool sync = false;
  bool async = true;
  bool elastic = false;
  collective::Options allreduce;
  train::ExchangeOptions exchange;
  optim::LargeBatch large_batch;
  train::StepOptions step;
  graph::Passes passes;
};

// Throws InputError at `one`.
[[noreturn]] void refuse_pair(const config::Value& one, const std::string& other, const char* why);

}  // namespace flotilla::roles
