#pragma once

#include <cstdint>
#include <functional>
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

  LaneStream(const Order& order, const DataOptions& options, uint64_t lane)
      : order_(order), lane_(lane), window_(options) {}

  // Appends the lane's rows in `step`, which counts across epochs. Bad rows are left out.
  Account read(uint64_t step, Dataset::Cursor& cursor, const OnBadRow& on_bad_row, Examples& batch);

 private:
  void fill_window(uint64_t step, Dataset::Cursor& cursor, const OnBadRow& on_bad_row);

  static constexpr uint32_t kBad = UINT32_MAX;

  const Order& order_;
  uint64_t lane_;
  uint64_t window_start_ = UINT64_MAX;  // The first step of the window that is held.
  Examples window_;
  std::vector<uint64_t> rows_;
  std::vector<uint32_t> places_;  // Where each of `rows_` is in the window.
  std::vector<uint32_t> sequence_;
};

}  // namespace flotilla::data
