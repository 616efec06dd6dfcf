// The scheduler's output folder, as a node uses it that cannot see it.
#pragma once

#include "roles/node/output_route.h"

namespace flotilla::roles {

struct RemoteFolder : OutputRoute::Scheduler {
  cluster::ClusterOptions limits;
  std::shared_ptr<std::atomic<bool>> is_cut;
};

// Paths are as the scheduler has them. If that is lost, it throws `cluster::PeerLost`.
std::shared_ptr<const Storage> make_remote_storage(RemoteFolder folder);

}  // namespace flotilla::roles
