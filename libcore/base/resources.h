// The processor time and the memory that this process may use, and what it does use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace flotilla {

// The tightest limits of a control group and its ancestors, of version 1 or 2.
class Cgroup {
 public:
  explicit Cgroup(const Path& membership = "/proc/self/cgroup",
                  const Path& root = "/sys/fs/cgroup");

  // How many of so many cores can be kept busy.
  size_t allowed_cores(size_t cores) const;
  // Processes of one machine that have the same share a quota. 0 if there is none.
  uint64_t quota_id() const { return quota_id_; }

  std::optional<uint64_t> memory_limit() const { return memory_limit_; }
  // What the group can still take before one of its processes is killed. Unset if there is no
  // limit, or it may swap.
  std::optional<uint64_t> memory_left() const;

 private:
  void read_limits(const Path& folder);

  std::optional<double> quota_;  // In cores.
  uint64_t quota_id_ = 0;
  std::optional<uint64_t> memory_limit_;
  Path memory_stat_;
  bool may_swap_;
};

// The memory that this process may take: by a limit of its own, and by its control group's.
struct MemoryRoom {
  static MemoryRoom now(const Cgroup& group, std::optional<uint64_t> own_limit);

  uint64_t limit = 0;
  uint64_t left = 0;
  bool is_own = false;  // Whether its own limit is the nearer.
  // What is left beyond enough for a checkpoint, and for the growth until that has been taken. With
  // no limit it is unset.
  std::optional<int64_t> spare;
};

uint64_t physical_memory();
uint64_t available_memory();
uint64_t resident_bytes();
double cpu_seconds();

// The same for all containers on one running kernel. Empty if it is not known.
std::string machine_id();

}  // namespace flotilla
