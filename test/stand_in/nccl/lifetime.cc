// NCCL's calls that make, watch and end communicators.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <random>
#include <set>

#include "nccl/communicator.h"
#include "nccl/exchange.h"
#include "nccl/group.h"
#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

constexpr uint64_t kMagic = 0x6C63636E;
// After this long, a call that would hang on a GPU is taken to be hanging.
constexpr std::chrono::seconds kPatience{10};

auto& communicators = *new Handles<ncclComm_t, Communicator>("communicator");
auto& joined = *new std::set<std::pair<uint64_t, int>>;

void finish_or_die(const std::vector<Mark>& marks, const char* why) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!advance(marks)) {
    if (std::chrono::steady_clock::now() > deadline) die(why);
    await_news();
  }
}

void forbid_graphs(const Communicator& communicator) {
  if (!std::ranges::all_of(communicator.graphs, &std::weak_ptr<Graph>::expired)) {
    die("ending a communicator hangs while a graph that captured its calls lives");
  }
}

// What a non-blocking communicator does in the background happens here, as late as it can.
ncclResult_t poll(const CommunicatorPtr& communicator) {
  if (communicator->error != ncclSuccess) return communicator->error;
  if (communicator->phase == Phase::kJoining) return ncclInProgress;
  if (!communicator->unqueued.empty()) {
    // The first call has to connect, so one look is not enough.
    if (!std::exchange(communicator->used, true)) return ncclInProgress;
    communicator->error = queue_calls(communicator, std::exchange(communicator->unqueued, {}));
  }
  if (communicator->phase == Phase::kFinalized && !advance(communicator->last_call)) {
    return ncclInProgress;
  }
  communicator->in_progress = false;
  return communicator->error;
}

}  // namespace

CommunicatorPtr communicator_of(ncclComm_t handle) {
  return communicators.at(handle);
}

ncclResult_t readiness(Communicator& communicator) {
  if (communicator.error != ncclSuccess) return communicator.error;
  if (communicator.phase == Phase::kReady && !communicator.in_progress) return ncclSuccess;
  return communicator.error = warn(
             ncclInvalidArgument, "the communicator is finalized, or its last call is in progress");
}

ncclResult_t await_joining(Communicator& communicator) {
  if (!communicator.blocking) return ncclInProgress;
  while (communicator.phase == Phase::kJoining) await_news();
  return communicator.error;
}

void abort_together(const std::vector<ncclComm_t>& handles) {
  std::set<int> devices;
  for (const ncclComm_t handle : handles) {
    Communicator& communicator = *communicators.at(handle);
    if (communicator.phase == Phase::kClosed) die("a communicator is aborted twice");
    forbid_graphs(communicator);
    communicator.error = ncclInternalError;
    close(communicator);
    devices.insert(communicator.device);
  }
  for (const int device : devices) {
    finish_or_die(unfinished(device),
                  "ncclCommAbort hangs while another communicator is stuck: abort both in a group");
  }
  for (const ncclComm_t handle : handles) communicators.take(handle);
}

}  // namespace stand_in

using namespace stand_in;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device entropy;
  const Identity identity{kMagic, uint64_t{entropy()} << 32 | entropy(), getpid()};
  *id = {};
  std::memcpy(id->internal, &identity, sizeof identity);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Turn turn;
  if (standing_error() != cudaSuccess) return ncclUnhandledCudaError;
  Identity identity{};
  std::memcpy(&identity, id.internal, sizeof identity);
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  if (rank < 0 || rank >= size || identity.magic != kMagic ||
      (config != nullptr && config->magic != defaults.magic)) {
    return warn(ncclInvalidArgument, "a communicator's rank, id or configuration is not valid");
  }
  if (!joined.emplace(identity.number, rank).second) die("an ncclUniqueId serves only once");
  if (forbid_during_capture() != cudaSuccess) return ncclUnhandledCudaError;

  const bool blocking = config == nullptr || config->blocking != 0;
  const auto communicator = std::make_shared<Communicator>(
      Communicator{identity, rank, current_device(), blocking, std::vector<Peer>(size)});
  communicator->in_progress = !blocking;
  open(communicator);
  *handle = communicators.add(communicator);
  current_group().joins.push_back(communicator);
  return dispatch_group();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  if (handle == nullptr) return ncclInvalidArgument;
  const Turn turn;
  *state = poll(communicators.at(handle));
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const Turn turn;
  current_group().aborts.push_back(handle);
  return dispatch_group();
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const Turn turn;
  const CommunicatorPtr communicator = communicators.at(handle);
  if (const ncclResult_t status = readiness(*communicator)) return status;
  communicator->phase = Phase::kFinalized;
  communicator->in_progress = !communicator->blocking;
  if (communicator->in_progress) return ncclInProgress;
  finish({communicator->last_call});
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const Turn turn;
  const CommunicatorPtr communicator = communicators.at(handle);
  if (communicator->in_progress) return readiness(*communicator);
  forbid_graphs(*communicator);
  finish_or_die({communicator->last_call}, "ncclCommDestroy hangs while a call is stuck");
  close(*communicators.take(handle));
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  constexpr std::array kMeanings{"no error",
                                 "unhandled cuda error",
                                 "unhandled system error",
                                 "internal error",
                                 "invalid argument",
                                 "invalid usage",
                                 "remote process exited or there was a network error",
                                 "NCCL operation in progress"};
  return status < ncclNumResults ? kMeanings[status] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  thread_local std::string copy;
  const Turn turn;
  copy = last_warning();
  return copy.c_str();
}
