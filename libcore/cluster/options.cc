#include "cluster/options.h"

#include "cluster/environment.h"

namespace flotilla::cluster {

void ClusterOptions::declare(config::Section& section) {
  constexpr double kYear = 365 * 24 * 3600;
  section.add("join_timeout", join_timeout, "Seconds that a daemon waits for the others to join.")
      .range(0.1, kYear)
      .per_host()
      .keeps_model();
  section
      .add("node_timeout", node_timeout,
           "Seconds within which a daemon that is frozen or cut off is taken for dead.")
      .range(1, kYear)
      .keeps_model();
  section
      .add("progress_timeout", progress_timeout,
           "Seconds after which a node that is alive, but whose work stands still, is dismissed.")
      .range(0.5, kYear)
      .keeps_model();
  section
      .add("recovery_timeout", recovery_timeout,
           "Seconds that a job waits for a lost daemon to be replaced. With 0, any loss ends it.")
      .range(0, kYear)
      .keeps_model();
  section
      .add("replication_factor", replication_factor,
           "Copies of each shard, on different hosts where there are any.")
      .range(1, 8)
      .keeps_model();
  section
      .add("min_workers", min_workers,
           "The fewest workers with which an elastic job trains. Unset: 1.")
      .range(1, kMaxWorkers)
      .keeps_model();
  section
      .add("max_workers", max_workers,
           "The most that it uses. Further ones wait as spares. Unset: no limit.")
      .range(1, kMaxWorkers)
      .keeps_model();
  section
      .add("trust_network", trust_network,
           "Listen beyond loopback with no token. Anyone who can reach a port can then read and "
           "change the model.")
      .keeps_model();
  section
      .add("memory_limit", memory_limit,
           "The [most memory](tables.md#beyond-memory) for each process that holds shards, such "
           "as `8GB`. Unset: what its control group allows, or else its host.")
      .per_host()
      .keeps_model();
  section.add("spill_dir", spill_dir, "A folder on a local disk for the rows that do not fit.")
      .per_host()
      .keeps_model();
}

}  // namespace flotilla::cluster
