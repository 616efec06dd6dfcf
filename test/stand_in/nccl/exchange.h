#pragma once

#include <nccl.h>

#include <vector>

#include "nccl/communicator.h"

namespace stand_in {

// Queues the calls of one group, or one call, to run together after the communicator's last ones.
ncclResult_t queue_calls(const CommunicatorPtr& communicator, std::vector<Call> calls);

// How much of `from` and of `to` this rank's call uses.
size_t bytes_read(const Call& call, const Communicator& communicator);
size_t bytes_written(const Call& call, const Communicator& communicator);

}  // namespace stand_in
