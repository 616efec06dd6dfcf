// The `strategy` section of a job: the fields of Paddle Fleet's DistributedStrategy.
#pragma once

#include <cstddef>

#include "collective/options.h"

namespace flotilla::roles {

struct Strategy {
  enum class Mode { kCollective, kPs };

  void declare(config::Section& section);
  // Makes the fields agree, or throws. `source` is the section as it was written.
  void resolve(const config::Value& source);
  // Throws unless a cluster with this many pservers can follow the strategy.
  void check_cluster(size_t servers) const;
  size_t default_servers() const { return mode == Mode::kPs ? 1 : 0; }

  Mode mode = Mode::kCollective;
  bool enable_ps = false;
  bool sync = false;
  bool async = true;
  bool elastic = false;
  collective::Options allreduce;
};

}  // namespace flotilla::roles
