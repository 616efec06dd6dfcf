#include "backend/gpu.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"
#include "base/plugin.h"

namespace flotilla::backend {

// NOLINTBEGIN(concurrency-mt-unsafe): the environment is changed only before NCCL starts its
// threads.
const CudaPlugin& load_cuda_plugin() {
  const char* named = std::getenv("FLOTILLA_CUDA_PLUGIN");
  // Asked first, because loading NVIDIA's libraries takes time and memory.
  if ((named == nullptr || *named == '\0') && ::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    throw InputError("this host has no NVIDIA driver (libcuda.so.1 does not load)");
  }
  return *static_cast<const CudaPlugin*>(
      load_plugin({"cuda", "CUDA", "FLOTILLA_CUDA_PLUGIN",
                   "install flotilla-cuda, or build where CMake finds the CUDA toolkit"}));
}

void set_nccl_defaults(const std::string& interface, bool is_loopback, bool shares_gpus) {
  const auto set = [](const char* name, const std::string& value) {
    ::setenv(name, value.c_str(), 0);
  };
  if (!interface.empty()) set("NCCL_SOCKET_IFNAME", "=" + interface);
  if (is_loopback) set("NCCL_IB_DISABLE", "1");
  set("NCCL_RAS_ENABLE", "0");       // It would open a fixed port.
  set("NCCL_RUNTIME_CONNECT", "0");  // A step must not wait for new connections.
  // NCCL lets ranks share a GPU only if it takes them for different hosts.
  if (shares_gpus) set("NCCL_HOSTID", "flotilla-" + random_hex(8));
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace flotilla::backend
