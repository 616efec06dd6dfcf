#include "data/lane_stream.h"

#include <algorithm>

namespace flotilla::data {

void LaneStream::read(uint64_t step, Dataset::Cursor& cursor, const OnBadRow& on_bad_row,
                      Examples& batch) {
  const uint64_t epoch = step / order_.steps_per_epoch();
  const uint64_t in_epoch = step % order_.steps_per_epoch();
  const uint64_t in_window = in_epoch % order_.steps_per_window();
  if (window_start_ != step - in_window) {
    order_.deal(epoch, in_epoch / order_.steps_per_window(), lane_, rows_, sequence_);
    window_.size = 0;
    places_.clear();
    for (const uint64_t row : rows_) {
      places_.push_back(static_cast<uint32_t>(window_.size));
      try {
        cursor.read(row, window_);
      } catch (const BadRow& bad) {
        places_.back() = kBad;
        if (epoch == 0) on_bad_row(bad);
      }
    }
    window_start_ = step - in_window;
  }
  constexpr uint64_t kAhead = 8;
  const uint64_t end = std::min<uint64_t>((in_window + 1) * order_.batch_size(), sequence_.size());
  for (uint64_t i = in_window * order_.batch_size(); i < end; ++i) {
    if (i + kAhead < end && places_[sequence_[i + kAhead]] != kBad)
      window_.fetch(places_[sequence_[i + kAhead]]);
    if (places_[sequence_[i]] != kBad) batch.append(window_, places_[sequence_[i]]);
  }
}

}  // namespace flotilla::data
