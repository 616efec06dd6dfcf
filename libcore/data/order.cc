#include "data/order.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>

#include "base/hash.h"

namespace flotilla::data {
namespace {

constexpr uint64_t kBlockRows = 256;

// Each use of the seed has a stream of its own.
constexpr uint64_t kHoldoutStream = 1;
constexpr uint64_t kBlockStream = 2;
constexpr uint64_t kWindowStream = 3;

uint64_t divide_up(uint64_t a, uint64_t b) {
  return (a + b - 1) / b;
}

}  // namespace

uint64_t Split::held_before(uint64_t boundary) const {
  return static_cast<uint64_t>(std::llround(static_cast<double>(boundary) * holdout_));
}

uint64_t Split::count_before(uint64_t boundary) const {
  return side_ == Side::kHeld ? held_before(boundary) : boundary - held_before(boundary);
}

bool Split::contains(uint64_t row) const {
  const uint64_t first = row / kBlockRows * kBlockRows;
  const uint64_t end = std::min(first + kBlockRows, rows_);
  const uint64_t held = held_before(end) - held_before(first);
  const bool is_held = held > 0 && permute(draw(draw(seed_, kHoldoutStream), first), end - first,
                                           row - first) < held;
  return is_held == (side_ == Side::kHeld);
}

uint64_t Split::rank(uint64_t row) const {
  const uint64_t first = holdout_ == 0 ? row : row / kBlockRows * kBlockRows;
  uint64_t count = count_before(first);
  for (uint64_t earlier = first; earlier < row; ++earlier) count += contains(earlier) ? 1 : 0;
  return count;
}

void Split::append_rows(uint64_t first, uint64_t count, std::vector<uint64_t>& out) const {
  if (holdout_ == 0) {
    for (uint64_t i = 0; i < count; ++i) out.push_back(first + i);
    return;
  }
  uint64_t low = 0;  // The last block that starts at or before `first`.
  for (uint64_t high = divide_up(rows_, kBlockRows); high - low > 1;) {
    const uint64_t middle = low + (high - low) / 2;
    (count_before(middle * kBlockRows) <= first ? low : high) = middle;
  }
  uint64_t number = count_before(low * kBlockRows);
  for (uint64_t row = low * kBlockRows; number < first + count; ++row) {
    if (contains(row) && number++ >= first) out.push_back(row);
  }
}

struct Order::Units {
  using Starts = std::shared_ptr<const std::vector<uint64_t>>;

  std::vector<uint64_t> rows;
  std::vector<uint64_t> ranks;  // Of those on the split's side, and its size.
  std::mutex mutex;
  std::map<uint64_t, Starts> epochs;  // For the last few, where each place starts in the sequence.
};

Order::Order(Split split, Options options, std::vector<uint64_t> units)
    : split_(split),
      options_(options),
      steps_per_window_(std::max<uint64_t>(1, options.shuffle_rows / options.batch_size)),
      units_(std::make_shared<Units>()) {
  for (const uint64_t row : units) units_->ranks.push_back(split.rank(row));
  units_->ranks.push_back(split.size());
  units_->rows = std::move(units);
}

const std::vector<uint64_t>& Order::units() const {
  return units_->rows;
}

uint64_t Order::steps_per_epoch() const {
  return std::max(options_.least_steps,
                  divide_up(split_.size(), options_.lanes * options_.batch_size));
}

void Order::deal_blocks(uint64_t epoch, uint64_t window, uint64_t lane,
                        std::vector<uint64_t>& rows) const {
  const uint64_t full_size = steps_per_window_ * options_.batch_size * options_.lanes;
  const uint64_t start = std::min(window * full_size, split_.size());
  const uint64_t size = std::min(full_size, split_.size() - start);
  const uint64_t end = start + size * (lane + 1) / options_.lanes;

  // The short block at the end stays there, so a position's block is a division away.
  const uint64_t whole_blocks = split_.size() / kBlockRows;
  for (uint64_t at = start + size * lane / options_.lanes; at < end;) {
    uint64_t block = at / kBlockRows;
    if (block < whole_blocks) block = place_of_unit(epoch, whole_blocks, block);
    const uint64_t count = std::min(end - at, kBlockRows - at % kBlockRows);
    split_.append_rows(block * kBlockRows + at % kBlockRows, count, rows);
    at += count;
  }
}

void Order::deal_units(uint64_t epoch, uint64_t window, uint64_t lane,
                       std::vector<uint64_t>& rows) const {
  constexpr size_t kEpochsKept = 4;
  const std::vector<uint64_t>& ranks = units_->ranks;
  const uint64_t units = ranks.size() - 1;
  std::unique_lock lock(units_->mutex);
  if (!units_->epochs.contains(epoch)) {
    if (units_->epochs.size() == kEpochsKept) units_->epochs.erase(units_->epochs.begin());
    std::vector<uint64_t> sums{0};
    for (uint64_t place = 0; place < units; ++place) {
      const uint64_t unit = place_of_unit(epoch, units, place);
      sums.push_back(sums.back() + ranks[unit + 1] - ranks[unit]);
    }
    units_->epochs[epoch] = std::make_shared<std::vector<uint64_t>>(std::move(sums));
  }
  const Units::Starts starts = units_->epochs[epoch];
  lock.unlock();

  const uint64_t run = steps_per_window_ * options_.batch_size;
  uint64_t at = split_.size() * lane / options_.lanes + window * run;
  for (const uint64_t end = std::min(at + run, split_.size() * (lane + 1) / options_.lanes);
       at < end;) {
    const auto after = std::ranges::upper_bound(*starts, at);
    const uint64_t unit =
        place_of_unit(epoch, units, static_cast<uint64_t>(after - 1 - starts->begin()));
    const uint64_t count = std::min(end, *after) - at;
    split_.append_rows(ranks[unit] + at - *(after - 1), count, rows);
    at += count;
  }
}

void Order::deal(uint64_t epoch, uint64_t window, uint64_t lane, std::vector<uint64_t>& rows,
                 std::vector<uint32_t>& order) const {
  rows.clear();
  const uint64_t own = lane - options_.first_lane;
  units().empty() ? deal_blocks(epoch, window, own, rows) : deal_units(epoch, window, own, rows);
  shuffle(epoch, window, lane, rows.size(), order);
}

uint64_t Order::place_of_unit(uint64_t epoch, uint64_t units, uint64_t place) const {
  return options_.shuffle_rows == 0
             ? place
             : permute(draw(draw(options_.seed, kBlockStream), epoch), units, place);
}

void Order::shuffle(uint64_t epoch, uint64_t window, uint64_t lane, size_t rows,
                    std::vector<uint32_t>& order) const {
  order.resize(rows);
  std::iota(order.begin(), order.end(), 0);
  if (options_.shuffle_rows == 0) return;
  const uint64_t seed = draw(draw(draw(draw(options_.seed, kWindowStream), epoch), window), lane);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[draw(seed, i) % i]);
}

}  // namespace flotilla::data
