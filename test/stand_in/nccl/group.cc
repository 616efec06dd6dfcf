// NCCL's calls that move data, and the groups that gather them.
#include "nccl/group.h"

#include <algorithm>

#include "nccl/exchange.h"
#include "runtime/counts.h"
#include "runtime/memory.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

struct Request {
  Kind kind;
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  int other = 0;  // The root or the peer.
  ncclRedOp_t reduction = ncclSum;

  bool is_pairwise() const { return kind == Kind::kSend || kind == Kind::kRecv; }
};

// Zero if it is not implemented.
size_t item_bytes(const Request& request) {
  if (request.kind == Kind::kAllReduce || request.kind == Kind::kReduce) {
    return request.type == ncclFloat && request.reduction == ncclSum ? sizeof(float) : 0;
  }
  if (request.type == ncclChar || request.type == ncclUint8) return 1;
  if (request.type == ncclInt32 || request.type == ncclUint32 || request.type == ncclFloat)
    return 4;
  return request.type == ncclInt64 || request.type == ncclUint64 ? 8 : 0;
}

ncclResult_t check(const Request& request, const Call& call, const Communicator& communicator) {
  if (item_bytes(request) == 0) {
    return warn(ncclInvalidArgument, "this type or reduction is not implemented");
  }
  if (request.other < 0 || request.other >= communicator.size()) {
    return warn(ncclInvalidArgument, fmt::format("there is no rank {}", request.other));
  }
  if (!is_reachable(call.from, bytes_read(call, communicator), communicator.device) ||
      !is_reachable(call.to, bytes_written(call, communicator), communicator.device)) {
    return warn(ncclInvalidArgument, "a buffer is too short, or not on the communicator's device");
  }
  if (call.stream->device != communicator.device) {
    return warn(ncclUnhandledCudaError, "the stream is not on the communicator's device");
  }
  return standing_error() == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t make_call(const Request& request, ncclComm_t handle, cudaStream_t stream) {
  if (handle == nullptr) return ncclInvalidArgument;
  const Turn turn;
  const CommunicatorPtr communicator = communicator_of(handle);
  if (const ncclResult_t status = readiness(*communicator)) return status;
  const Shape shape{request.kind, request.count * item_bytes(request), request.type,
                    request.is_pairwise() ? 0 : request.other};
  const Call call{shape, static_cast<const char*>(request.from), static_cast<char*>(request.to),
                  request.other, stream_of(stream)};
  if (const ncclResult_t status = check(request, call, *communicator)) {
    if (!communicator->blocking) communicator->error = status;
    return status;
  }
  add_one(&Counts::nccl_calls);
  if (request.count == 0 && !request.is_pairwise()) return ncclSuccess;

  auto& calls = current_group().calls;
  auto entry = std::ranges::find_if(calls, [&](auto& each) { return each.first == communicator; });
  if (entry == calls.end()) entry = calls.insert(entry, {communicator, {}});
  entry->second.push_back(call);
  return dispatch_group();
}

ncclResult_t start(const CommunicatorPtr& communicator, std::vector<Call> calls) {
  if (const ncclResult_t status = readiness(*communicator)) return status;
  if (communicator->blocking || communicator->size() == 1) {
    return queue_calls(communicator, std::move(calls));
  }
  communicator->unqueued = std::move(calls);
  communicator->in_progress = true;
  return ncclInProgress;
}

}  // namespace

Group& current_group() {
  thread_local Group group;
  return group;
}

ncclResult_t dispatch_group() {
  if (current_group().depth > 0) return ncclSuccess;
  Group group = std::exchange(current_group(), {});
  ncclResult_t worst = ncclSuccess;
  const auto note = [&](ncclResult_t status) {
    if (status != ncclSuccess && (worst == ncclSuccess || worst == ncclInProgress)) worst = status;
  };
  abort_together(group.aborts);
  for (const CommunicatorPtr& communicator : group.joins) note(await_joining(*communicator));
  for (auto& [communicator, calls] : group.calls) note(start(communicator, std::move(calls)));
  return worst;
}

}  // namespace stand_in

using namespace stand_in;

ncclResult_t ncclGroupStart() {
  ++current_group().depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Turn turn;
  if (current_group().depth == 0) return warn(ncclInvalidUsage, "ncclGroupEnd ends no group");
  --current_group().depth;
  return dispatch_group();
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return make_call({Kind::kAllReduce, from, to, count, type, 0, reduction}, handle, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t handle, cudaStream_t stream) {
  return make_call({Kind::kReduce, from, to, count, type, root, reduction}, handle, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return make_call({Kind::kBroadcast, from, to, count, type, root}, handle, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return make_call({Kind::kAllGather, from, to, count, type}, handle, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return make_call({Kind::kSend, from, nullptr, count, type, peer}, handle, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return make_call({Kind::kRecv, nullptr, to, count, type, peer}, handle, stream);
}
