#include "backend/gpu.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace flotilla::backend {

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps dlerror for each thread, and the environment is
// changed only after this.
const CudaPlugin& load_cuda_plugin() {
  const char* named = std::getenv("FLOTILLA_CUDA_PLUGIN");
  Path path = named != nullptr ? named : "";
  if (path.empty()) {
    // Asked first, because loading NVIDIA's libraries takes time and memory.
    if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
      throw InputError("this host has no NVIDIA driver (libcuda.so.1 does not load)");
    }
    const Path prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    const Path in_build_tree = prefix / "lib/libflotilla_cuda.so";
    path = std::filesystem::exists(in_build_tree) ? in_build_tree
                                                  : prefix / "lib/flotilla/libflotilla_cuda.so";
  }
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) {
    throw InputError(
        "there is no CUDA plug-in at {} (install flotilla-cuda, or build where CMake finds the "
        "CUDA toolkit)",
        path.string());
  }
  void* library = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  void* entry = library != nullptr ? ::dlsym(library, "flotilla_cuda_plugin") : nullptr;
  if (entry == nullptr) throw InputError("the CUDA plug-in does not load ({})", ::dlerror());
  const CudaPlugin* plugin =
      reinterpret_cast<decltype(&flotilla_cuda_plugin)>(entry)(FLOTILLA_VERSION);
  if (plugin == nullptr) {
    throw InputError("the CUDA plug-in {} is of another version than this program", path.string());
  }
  return *plugin;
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
