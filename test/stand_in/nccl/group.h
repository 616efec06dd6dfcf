// The calls that a thread has made since ncclGroupStart. A call on its own is a group of one.
#pragma once

#include <nccl.h>

#include <utility>
#include <vector>

#include "nccl/communicator.h"

namespace stand_in {

struct Group {
  int depth = 0;
  std::vector<CommunicatorPtr> joins;
  std::vector<std::pair<CommunicatorPtr, std::vector<Call>>> calls;
  std::vector<ncclComm_t> aborts;
};

Group& current_group();
// Carries out the thread's group, unless it is still open.
ncclResult_t dispatch_group();

// These two are for dispatch_group().
ncclResult_t await_joining(Communicator& communicator);
void abort_together(const std::vector<ncclComm_t>& handles);

CommunicatorPtr communicator_of(ncclComm_t handle);
// Why the communicator cannot take a call now, if it cannot.
ncclResult_t readiness(Communicator& communicator);

}  // namespace stand_in
