#include "runtime/counts.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "runtime/process.h"

namespace stand_in {
namespace {

Counts counts;

int open_file() {
  const char* folder = std::getenv("STAND_IN_COUNTS");
  if (folder == nullptr) return -1;
  const std::string path = fmt::format("{}/{}.json", folder, getpid());
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
  if (file < 0) die(fmt::format("cannot create {}, which STAND_IN_COUNTS asks for", path));
  return file;
}

}  // namespace

void add_one(uint64_t Counts::*total) {
  ++(counts.*total);
  publish_counts();
}

void publish_counts() {
  static const int file = open_file();
  if (file < 0) return;
  // The text never gets shorter, so one write replaces it.
  const std::string text =
      fmt::format(R"({{"device_allocations": {}, "pinned_allocations": {}, "kernel_launches": {}, )"
                  R"("graph_launches": {}, "nccl_calls": {}, "captured_nccl_calls": {}}})",
                  counts.device_allocations, counts.pinned_allocations, counts.kernel_launches,
                  counts.graph_launches, counts.nccl_calls, counts.captured_nccl_calls);
  if (pwrite(file, text.data(), text.size(), 0) < 0) die("cannot write to STAND_IN_COUNTS");
}

}  // namespace stand_in
