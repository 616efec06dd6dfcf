#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/ledger.h"

namespace flotilla::data {

// One lane's batches. It holds one window of parsed rows, however large the data is.
class LaneStream {
 public:
  // Told of each bad row once, in the first epoch, unless its batch comes before the first that is
  // read. It may throw.
  using OnBadRow = std::function<void(const BadRow&)>;

  virtual ~LaneStream() = default;
  // Appends the lane's rows in `step`, which counts across epochs. Bad rows are left out.
  virtual Account read(uint64_t step, const OnBadRow& on_bad_row, Examples& batch) = 0;
  // Of a lane that streams files: how many steps it has, once it has read its last.
  virtual std::optional<uint64_t> steps() const { return std::nullopt; }
};

// The lanes of one thread. If they are `in_step`, each reads a step before any reads the next. The
// dataset, the order and the patience must outlive them.
std::vector<std::unique_ptr<LaneStream>> open_lanes(const Dataset& dataset, const Order& order,
                                                    std::span<const size_t> lanes, bool in_step,
                                                    const Patience& patience);

// For an order that streams.
std::unique_ptr<LaneStream> open_file_lane(const Dataset& dataset, const Order& order, size_t lane,
                                           const Patience& patience);

}  // namespace flotilla::data
