#include "data/lane_stream.h"

#include <algorithm>

#include "base/prefetch.h"

namespace flotilla::data {
namespace {

// A lane whose rows the order deals out by their numbers.
class DealtLane final : public LaneStream {
 public:
  DealtLane(const Order& order, const Recipe& recipe, uint64_t lane,
            std::shared_ptr<Dataset::Cursor> cursor)
      : order_(order), lane_(lane), cursor_(std::move(cursor)), window_(recipe) {}

  Account read(uint64_t step, const OnBadRow& on_bad_row, Examples& batch) override;

 private:
  void fill_window(uint64_t step, const OnBadRow& on_bad_row);

  static constexpr uint32_t kBad = UINT32_MAX;

  const Order& order_;
  const uint64_t lane_;
  const std::shared_ptr<Dataset::Cursor> cursor_;
  uint64_t window_start_ = UINT64_MAX;  // The first step of the window that is held.
  Examples window_;
  std::vector<uint64_t> rows_;
  std::vector<uint32_t> places_;  // Where each of `rows_` is in the window.
  std::vector<uint32_t> sequence_;
};

void DealtLane::fill_window(uint64_t step, const OnBadRow& on_bad_row) {
  const uint64_t epoch = step / order_.steps_per_epoch();
  const uint64_t in_epoch = step % order_.steps_per_epoch();
  const uint64_t in_window = in_epoch % order_.steps_per_window();
  order_.deal(epoch, in_epoch / order_.steps_per_window(), lane_, rows_, sequence_);
  window_.size = 0;
  places_.assign(rows_.size(), 0);
  const size_t past = std::min<size_t>(in_window * order_.batch_size(), sequence_.size());
  for (size_t i = 0; i < past; ++i) places_[sequence_[i]] = kBad;
  for (size_t i = 0; i < rows_.size(); ++i) {
    if (places_[i] == kBad) continue;
    places_[i] = static_cast<uint32_t>(window_.size);
    try {
      cursor_->read(rows_[i], window_);
    } catch (const BadRow& bad) {
      places_[i] = kBad;
      if (epoch == 0) on_bad_row(bad);
    }
  }
}

Account DealtLane::read(uint64_t step, const OnBadRow& on_bad_row, Examples& batch) {
  const uint64_t epoch = step / order_.steps_per_epoch();
  const uint64_t in_window = step % order_.steps_per_epoch() % order_.steps_per_window();
  if (window_start_ != step - in_window) fill_window(step, on_bad_row);
  window_start_ = step - in_window;
  constexpr uint64_t kAhead = 8;
  const uint64_t end = std::min<uint64_t>((in_window + 1) * order_.batch_size(), sequence_.size());
  Account account;
  for (uint64_t i = in_window * order_.batch_size(); i < end; ++i) {
    if (i + 2 * kAhead < end) {
      prefetch(&places_[sequence_[i + 2 * kAhead]]);
      prefetch(&rows_[sequence_[i + 2 * kAhead]]);
    }
    if (i + kAhead < end && places_[sequence_[i + kAhead]] != kBad)
      window_.fetch(places_[sequence_[i + kAhead]]);
    account.add_row(epoch, rows_[sequence_[i]]);
    if (places_[sequence_[i]] != kBad) {
      batch.append(window_, places_[sequence_[i]]);
      batch.rows[batch.size - 1] = rows_[sequence_[i]];
      ++account.examples;
    } else if (epoch == 0) {
      ++account.bad_rows;
    }
  }
  return account;
}

}  // namespace

// Where going back means reading from the start, lanes share a cursor only if they move as one.
std::vector<std::unique_ptr<LaneStream>> open_lanes(const Dataset& dataset, const Order& order,
                                                    std::span<const size_t> lanes, bool in_step,
                                                    const Patience& patience) {
  const bool shares = dataset.is_random() || (in_step && order.units().empty());
  std::vector<std::unique_ptr<LaneStream>> streams;
  std::shared_ptr<Dataset::Cursor> cursor;
  for (const size_t lane : lanes) {
    if (!cursor || !shares) cursor = std::make_shared<Dataset::Cursor>(dataset, patience);
    streams.push_back(order.streams()
                          ? open_file_lane(dataset, order, lane, patience)
                          : std::make_unique<DealtLane>(order, dataset.recipe(), lane, cursor));
  }
  return streams;
}

}  // namespace flotilla::data
