#include "data/lane_stream.h"

#include <algorithm>

namespace flotilla::data {

void LaneStream::fill_window(uint64_t step, Dataset::Cursor& cursor, const OnBadRow& on_bad_row) {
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
      cursor.read(rows_[i], window_);
    } catch (const BadRow& bad) {
      places_[i] = kBad;
      if (epoch == 0) on_bad_row(bad);
    }
  }
}

Account LaneStream::read(uint64_t step, Dataset::Cursor& cursor, const OnBadRow& on_bad_row,
                         Examples& batch) {
  const uint64_t epoch = step / order_.steps_per_epoch();
  const uint64_t in_window = step % order_.steps_per_epoch() % order_.steps_per_window();
  if (window_start_ != step - in_window) fill_window(step, cursor, on_bad_row);
  window_start_ = step - in_window;
  constexpr uint64_t kAhead = 8;
  const uint64_t end = std::min<uint64_t>((in_window + 1) * order_.batch_size(), sequence_.size());
  Account account;
  for (uint64_t i = in_window * order_.batch_size(); i < end; ++i) {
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

}  // namespace flotilla::data
