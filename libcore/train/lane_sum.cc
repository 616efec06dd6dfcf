#include "train/lane_sum.h"

#include "table/sum_order.h"

namespace flotilla::train {

void sum_over_lanes(const Workplace& work, std::span<backend::Term> terms, size_t count) {
  if (work.reducer != nullptr && work.device.is_host())
    return work.reducer->allreduce(work.device, terms, count);
  table::sum_in_tree_order(terms, [&](const backend::Term& into, const backend::Term& from) {
    work.device.add({from.values, 1, count}, {into.values, 1, count});
  });
  const backend::Term whole{work.own_lanes.first, work.own_lanes.size(), terms[0].values};
  if (work.reducer != nullptr) work.reducer->allreduce(work.device, {&whole, 1}, count);
}

}  // namespace flotilla::train
