#pragma once

#include "base/resources.h"
#include "schemas/control_generated.h"

namespace flotilla::watch {

// This process's load, averaged over a few seconds.
class LoadMeter {
 public:
  const Cgroup& cgroup() const { return cgroup_; }
  // Takes two running totals. True if `load` has changed.
  bool sample(double worked_seconds, uint64_t examples, double now);
  void set_memory_limit(std::optional<uint64_t> bytes) { memory_limit_ = bytes; }
  const wire::LoadT& load() const { return load_; }

 private:
  const Cgroup cgroup_;
  std::optional<uint64_t> memory_limit_;
  wire::LoadT load_;
  double began_at_ = 0;
  double read_at_ = 0;
  double cpu_seconds_ = 0;
  uint64_t examples_ = 0;
  double worked_seconds_ = 0;
};

}  // namespace flotilla::watch
