// NCCL calls that the probes make and the product does not. Lines about them are not compared.
#include <nccl.h>

ncclResult_t ncclReduceScatter(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                               cudaStream_t) {
  return ncclInvalidArgument;
}

// The probe goes on only if it gets a communicator, so every rank gets one to itself.
ncclResult_t ncclCommSplit(ncclComm_t, int, int, ncclComm_t* part, ncclConfig_t* config) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  return ncclCommInitRankConfig(part, 1, id, 0, config);
}

ncclResult_t ncclCommShrink(ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int) {
  return ncclInvalidArgument;
}
