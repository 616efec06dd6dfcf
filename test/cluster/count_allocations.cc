// Preloaded into daemons, it counts their calls of operator new in the file that
// FLOTILLA_ALLOCATIONS names. It leaves out the threads that supervise, whose work follows the
// clock.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string_view>

namespace {

std::atomic<uint64_t>& counter() {
  static void* const memory = [] {
    const char* path = std::getenv("FLOTILLA_ALLOCATIONS");  // NOLINT(concurrency-mt-unsafe)
    const int file = path != nullptr ? ::open(path, O_RDWR) : -1;
    return ::mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }();
  if (memory == MAP_FAILED) std::abort();
  return *static_cast<std::atomic<uint64_t>*>(memory);
}

void* allocate(size_t bytes, size_t alignment) {
  std::array<char, 16> name{};
  ::prctl(PR_GET_NAME, name.data());
  if (::gettid() != ::getpid() && std::string_view(name.data()) != "network") ++counter();
  void* memory = nullptr;
  if (::posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  return memory;
}

}  // namespace

// The library's operator delete calls free.
void* operator new(size_t bytes) {
  return allocate(bytes, alignof(std::max_align_t));
}

void* operator new(size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, std::max(static_cast<size_t>(alignment), sizeof(void*)));
}
