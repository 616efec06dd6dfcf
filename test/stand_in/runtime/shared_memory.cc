#include "runtime/shared_memory.h"

#include <link.h>

#include <algorithm>

#include "runtime/memory.h"

namespace stand_in {
namespace {

struct Search {
  const char* wanted = nullptr;
  std::span<char> found;
};

int visit_module(dl_phdr_info* module, size_t /*size*/, void* data) {
  auto& search = *static_cast<Search*>(data);
  for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_TLS) continue;
    if (!overlap(search.wanted, 1, module->dlpi_tls_data, segment.p_memsz)) continue;
    search.found = {static_cast<char*>(module->dlpi_tls_data), segment.p_memsz};
    return 1;
  }
  return 0;
}

}  // namespace

SharedMemory::SharedMemory(const char* thread_local_data) {
  thread_local Search last;
  if (last.wanted != thread_local_data) {
    last = {thread_local_data};
    dl_iterate_phdr(visit_module, &last);
  }
  data_ = last.found;
  saved_.assign(data_.begin(), data_.end());
}

SharedMemory::~SharedMemory() {
  std::ranges::copy(saved_, data_.begin());
}

void SharedMemory::poison() const {
  std::fill_n(data_.data(), data_.size(), '\xFF');
}

}  // namespace stand_in
