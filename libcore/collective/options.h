// The fields of a job's `strategy` that shape its allreduce.
#pragma once

#include <cstddef>
#include <cstdint>

#include "config/section.h"

namespace flotilla::collective {

struct Options {
  void declare(config::Section& section);
  // The first key that is not at its default.
  std::optional<std::string> first_change() const;
  // `source` is the strategy as it was written.
  void check(const config::Value& source, bool allreduces) const;
  // Throws InputError unless so many ranks make whole groups.
  void check_ranks(size_t ranks) const;
  // How many communicators so many ranks form in all.
  size_t communicator_count(size_t ranks) const;

  bool hierarchical = false;
  int64_t group_size = 1;
  int64_t channels = 1;
  bool one_at_a_time = true;
  bool fuses_allreduces = false;
  double bucket_megabytes = 32;
  bool fuses_broadcasts = true;
  bool updates_after_backward = true;
};

}  // namespace flotilla::collective
