#include "cluster/options.h"

namespace flotilla::cluster {

void ClusterOptions::declare(config::Section& section) {
  constexpr double kYear = 365 * 24 * 3600;
  section.add("join_timeout", join_timeout, "Seconds that a daemon waits for the others to join.")
      .range(0.1, kYear)
      .per_host()
      .keeps_model();
  section
      .add("node_timeout", node_timeout,
           "Seconds within which a lost or frozen daemon ends the job on all the others.")
      .range(1, kYear)
      .keeps_model();
  section
      .add("progress_timeout", progress_timeout,
           "Seconds after which a node that is alive, but whose work stands still, ends the job.")
      .range(0.5, kYear)
      .keeps_model();
  section.reserve("recovery_timeout", 600.0, "Seconds allowed for replacing a lost node.");
  section.reserve("replication_factor", int64_t{1}, "Copies of each shard.");
  section
      .add("trust_network", trust_network,
           "Listen beyond loopback with no token. Anyone who can reach a port can then read and "
           "change the model.")
      .keeps_model();
}

}  // namespace flotilla::cluster
