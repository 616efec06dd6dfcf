#include "base/resources.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include "base/text.h"

namespace flotilla {
namespace {

// The start of one of the kernel's small files, which is empty if there is none. It is read many
// times a second, and so allocates nothing.
class KernelText {
 public:
  explicit KernelText(const char* path) {
    const int descriptor = ::open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    size_ =
        static_cast<size_t>(std::max<ssize_t>(0, ::read(descriptor, bytes_.data(), bytes_.size())));
    ::close(descriptor);
  }

  std::string_view text() const { return trim({bytes_.data(), size_}); }
  // The number that follows the first `label`, or 0.
  uint64_t after(std::string_view label) const {
    const size_t at = text().find(label);
    if (at == std::string_view::npos) return 0;
    const std::string_view rest = trim(text().substr(at + label.size()));
    uint64_t number = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), number);
    return number;
  }

 private:
  std::array<char, 4096> bytes_{};
  size_t size_ = 0;
};

std::string kernel_text(const Path& path) {
  return std::string(KernelText(path.c_str()).text());
}

// 0 for "max", and for -1.
double positive_word(const std::string& text, size_t index = 0) {
  const std::vector<std::string> words = split(text, ' ');
  return index < words.size() ? std::max(0.0, parse_number(words[index]).value_or(0)) : 0;
}

struct sysinfo system_facts() {
  struct sysinfo facts {};
  ::sysinfo(&facts);
  return facts;
}

}  // namespace

Cgroup::Cgroup(const Path& membership, const Path& root) : may_swap_(system_facts().totalswap > 0) {
  for (const std::string& line : split(kernel_text(membership), '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const Path group = line.substr(fields[0].size() + fields[1].size() + 2);
    // A container may see its own group at the root, under a name that is not there.
    Path folder = root / fields[1];
    read_limits(folder);
    for (const Path& name : group.relative_path()) read_limits(folder /= name);
  }
}

void Cgroup::read_limits(const Path& folder) {
  const std::string cpu = kernel_text(folder / "cpu.max");
  const double time = positive_word(cpu + kernel_text(folder / "cpu.cfs_quota_us"));
  const double period =
      positive_word(cpu, 1) + positive_word(kernel_text(folder / "cpu.cfs_period_us"));
  if (time > 0 && period > 0 && time / period < quota_.value_or(INFINITY)) {
    quota_ = time / period;
    struct stat status {};
    quota_id_ = ::stat(folder.c_str(), &status) == 0 ? status.st_ino : 1;
  }
  const double bytes = positive_word(kernel_text(folder / "memory.max") +
                                     kernel_text(folder / "memory.limit_in_bytes"));
  if (bytes > 0 && bytes < static_cast<double>(memory_limit_.value_or(physical_memory()))) {
    memory_limit_ = static_cast<uint64_t>(bytes);
    memory_stat_ = folder / "memory.stat";
  }
  if (kernel_text(folder / "memory.swap.max") == "0") may_swap_ = false;
}

size_t Cgroup::allowed_cores(size_t cores) const {
  return quota_ ? std::min(cores, static_cast<size_t>(std::ceil(*quota_))) : cores;
}

// The page cache does not count, as the kernel gives it back.
std::optional<uint64_t> Cgroup::memory_left() const {
  if (!memory_limit_ || may_swap_) return std::nullopt;
  const KernelText stat(memory_stat_.c_str());
  const bool is_first_version = stat.text().find("total_rss ") != std::string_view::npos;
  const uint64_t used = is_first_version ? stat.after("total_rss ") + stat.after("total_shmem ")
                                         : stat.after("anon ") + stat.after("\nshmem ");
  return *memory_limit_ - std::min(used, *memory_limit_);
}

MemoryRoom MemoryRoom::now(const Cgroup& group, std::optional<uint64_t> own_limit) {
  const auto spare = [](uint64_t limit, uint64_t left, uint64_t least) {
    return static_cast<int64_t>(left - std::clamp<uint64_t>(limit / 20, least, 1 << 30));
  };
  MemoryRoom room{group.memory_limit().value_or(physical_memory())};
  const std::optional<uint64_t> left = group.memory_left();
  room.left = left ? *left : std::min(room.limit, available_memory());
  if (left) room.spare = spare(room.limit, *left, 32 << 20);
  if (!own_limit) return room;
  const uint64_t own_left = *own_limit - resident_bytes();  // It wraps once the limit is passed.
  const int64_t own_spare = spare(*own_limit, own_left, 0);
  if (own_spare >= room.spare.value_or(INT64_MAX)) return room;
  return {*own_limit, own_left > *own_limit ? 0 : own_left, true, own_spare};
}

uint64_t physical_memory() {
  const struct sysinfo facts = system_facts();
  return uint64_t{facts.totalram} * facts.mem_unit;
}

uint64_t available_memory() {
  return 1024 * KernelText("/proc/meminfo").after("MemAvailable:");
}

uint64_t resident_bytes() {
  return KernelText("/proc/self/statm").after(" ") * static_cast<uint64_t>(::getpagesize());
}

double cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

std::string machine_id() {
  return kernel_text("/proc/sys/kernel/random/boot_id");
}

}  // namespace flotilla
