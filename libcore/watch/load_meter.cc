#include "watch/load_meter.h"

#include <algorithm>
#include <utility>

#include "base/host.h"

namespace flotilla::watch {

bool LoadMeter::sample(double worked_seconds, uint64_t examples, double now) {
  constexpr double kReadSeconds = 0.1;
  constexpr double kAveragedSeconds = 3;
  if (began_at_ == 0) {
    began_at_ = read_at_ = now;
    cpu_seconds_ = cpu_seconds();
  }
  const double seconds = now - read_at_;
  if (seconds < kReadSeconds) return false;
  read_at_ = now;
  const double weight = std::min(1.0, seconds / std::min(kAveragedSeconds, now - began_at_));
  const auto blend = [&](float& average, double value) {
    average += static_cast<float>(weight * (value - average));
  };
  const double cpu_before = std::exchange(cpu_seconds_, cpu_seconds());
  blend(load_.cores_used, (cpu_seconds_ - cpu_before) / seconds);
  blend(load_.busy, (worked_seconds - std::exchange(worked_seconds_, worked_seconds)) / seconds);
  load_.busy = std::clamp(load_.busy, 0.0F, 1.0F);
  // The count starts again with each formation.
  blend(load_.examples_per_second,
        static_cast<double>(examples - (examples >= examples_ ? examples_ : 0)) / seconds);
  examples_ = examples;

  if (load_.cores == 0)
    load_.cores = static_cast<uint32_t>(cgroup_.allowed_cores(usable_cores().size()));
  load_.memory_bytes = resident_bytes();
  const MemoryRoom room = MemoryRoom::now(cgroup_, memory_limit_);
  load_.memory_limit = room.limit;
  load_.memory_left = room.left;
  load_.has_own_limit = room.is_own;
  load_.is_memory_short = room.spare.value_or(0) < 0;
  return true;
}

}  // namespace flotilla::watch
