// In place of nccl.cc where that library is absent.
#include "backend/cuda/parts.h"

namespace flotilla::backend::cuda {
namespace {

constexpr const char* kRefusal =
    "the CUDA plug-in was built without NCCL, so GPUs cannot allreduce; install NCCL and build "
    "again, or set strategy.mode: ps";

}  // namespace

std::string make_nccl_id() {
  refuse(kRefusal);
}

std::unique_ptr<Fabric> make_nccl(const CudaDevice& /*device*/, const NcclOptions& /*options*/,
                                  Pulse& /*pulse*/) {
  refuse(kRefusal);
}

}  // namespace flotilla::backend::cuda
