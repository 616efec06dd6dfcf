// FLOTILLA_FUZZ names the target, and FLOTILLA_CORPUS the folder that gets its first inputs.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "base/error.h"
#include "targets.h"

namespace flotilla::fuzz {
namespace {

Target chosen;

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr) throw InputError("{} is not set; use test/fuzz/run", name);
  return value;
}

}  // namespace

Path file_with(std::string_view bytes) {
  static const int descriptor = ::memfd_create("input", 0);
  invariant(::ftruncate(descriptor, 0) == 0 &&
            ::pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return fmt::format("/proc/self/fd/{}", descriptor);
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer names them.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  chosen =
      std::map<std::string, Target>{
          {"frame", frame_target()}, {"manifest", manifest_target()}, {"data", data_target()}}
          .at(variable("FLOTILLA_FUZZ"));
  size_t number = 0;
  for (const std::string& seed : chosen.seeds()) {
    chosen.run(seed);  // A seed is sound, and so must not throw.
    write_file_atomically(Path(variable("FLOTILLA_CORPUS")) / fmt::format("seed-{}", number++),
                          seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen.run({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace flotilla::fuzz
