// Totals for tests, kept up to date in $STAND_IN_COUNTS/<pid>.json.
#pragma once

#include <cstdint>

namespace stand_in {

struct Counts {
  uint64_t device_allocations = 0;
  uint64_t pinned_allocations = 0;
  uint64_t kernel_launches = 0;  // Outside graphs. A product or a sort counts as one.
  uint64_t graph_launches = 0;
  uint64_t nccl_calls = 0;
  uint64_t captured_nccl_calls = 0;
};

void add_one(uint64_t Counts::*total);
void publish_counts();

}  // namespace stand_in
