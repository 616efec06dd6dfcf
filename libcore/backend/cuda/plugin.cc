#include <array>
#include <cstring>

#include "backend/cuda/parts.h"
#include "base/error.h"

namespace flotilla::backend::cuda {
namespace {

class Plugin final : public CudaPlugin {
 public:
  std::vector<Card> cards() const override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
      throw InputError("this host has no NVIDIA driver for CUDA {}", CUDART_VERSION / 1000);
    }
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
      throw InputError("this host has no GPU, or CUDA_VISIBLE_DEVICES hides it");
    }
    if (status != cudaSuccess)
      throw InputError("the NVIDIA driver does not start ({})", cudaGetErrorString(status));
    std::vector<Card> found;
    for (int card = 0; card < count; ++card) {
      cudaDeviceProp properties{};
      std::array<char, 32> bus_id{};
      check(cudaGetDeviceProperties(&properties, card), "describe itself");
      check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), card), "describe itself");
      found.push_back({properties.name, bus_id.data(), properties.totalGlobalMem});
    }
    return found;
  }

  std::unique_ptr<Device> open(size_t card, bool tf32) const override {
    return std::make_unique<CudaDevice>(static_cast<int>(card), tf32);
  }

  std::unique_ptr<GpuTables> make_tables(const Device& device, const Layout& layout,
                                         const std::vector<size_t>& state_sizes,
                                         uint64_t seed) const override {
    return cuda::make_tables(CudaDevice::of(device), layout, state_sizes, seed);
  }

  std::string make_nccl_id() const override { return cuda::make_nccl_id(); }

  std::unique_ptr<Fabric> make_nccl(const Device& device, const NcclOptions& options,
                                    Pulse& pulse) const override {
    return cuda::make_nccl(CudaDevice::of(device), options, pulse);
  }
};

}  // namespace
}  // namespace flotilla::backend::cuda

const flotilla::backend::CudaPlugin* flotilla_cuda_plugin(const char* version) {
  static const flotilla::backend::cuda::Plugin plugin;
  return std::strcmp(version, FLOTILLA_VERSION) == 0 ? &plugin : nullptr;
}
