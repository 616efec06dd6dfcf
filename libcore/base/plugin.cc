#include "base/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace flotilla {

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps dlerror for each thread, and nothing changes the
// environment at the same time.
const void* load_plugin(const PluginName& name) {
  const char* named = std::getenv(name.variable);
  Path path = named != nullptr ? named : "";
  std::error_code ignored;
  if (path.empty()) {
    const Path folder =
        std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
    const std::string file = fmt::format("libflotilla_{}.so", name.stem);
    path = std::filesystem::exists(folder / file, ignored) ? folder / file
                                                           : folder / "flotilla" / file;
  }
  if (!std::filesystem::exists(path, ignored))
    throw InputError("there is no {} plug-in at {} ({})", name.title, path.string(), name.advice);
  void* library = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  void* entry = library != nullptr
                    ? ::dlsym(library, fmt::format("flotilla_{}_plugin", name.stem).c_str())
                    : nullptr;
  if (entry == nullptr)
    throw InputError("the {} plug-in does not load ({})", name.title, ::dlerror());
  const void* plugin = reinterpret_cast<const void* (*)(const char*)>(entry)(FLOTILLA_VERSION);
  if (plugin == nullptr)
    throw InputError("the {} plug-in {} is of another version than this program", name.title,
                     path.string());
  return plugin;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace flotilla
