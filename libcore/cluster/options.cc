#include "cluster/options.h"

namespace flotilla::cluster {

void ClusterOptions::declare(config::Section& section) {
  constexpr double kYear = 365 * 24 * 3600;
  section.add("join_timeout", join_timeout, "Seconds that a daemon waits for the others to join.")
      .range(0.1, kYear)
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
  section.add("recovery_timeout", recovery_timeout, "Seconds allowed for replacing a lost node.")
      .not_built();
  section.add("replication_factor", replication_factor, "Copies of each shard.").not_built();
  section
      .add("trust_network", trust_network,
           "Listen beyond loopback with no token. Anyone who can reach a port can then read and "
           "change the model.")
      .keeps_model();
}

}  // namespace flotilla::cluster
