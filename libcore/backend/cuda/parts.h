// The plug-in's parts that are not a device. backend/gpu.h says what they do.
#pragma once

#include "backend/cuda/device.h"
#include "backend/gpu.h"

namespace flotilla::backend::cuda {

// tables.cu
std::unique_ptr<GpuTables> make_tables(const CudaDevice& device, const Layout& layout,
                                       const std::vector<size_t>& state_sizes, uint64_t seed);

// nccl.cc, or no_nccl.cc where that library is absent.
std::string make_nccl_id();
std::unique_ptr<Fabric> make_nccl(const CudaDevice& device, const NcclOptions& options,
                                  Pulse& pulse);

}  // namespace flotilla::backend::cuda
