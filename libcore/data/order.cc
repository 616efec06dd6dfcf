#include "data/order.h"

#include <algorithm>
#include <cmath>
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

Order::Order(Split split, Options options)
    : split_(split),
      options_(options),
      steps_per_window_(std::max<uint64_t>(1, options.shuffle_rows / options.batch_size)) {}

uint64_t Order::steps_per_epoch() const {
  return divide_up(split_.size(), options_.lanes * options_.batch_size);
}

void Order::deal(uint64_t epoch, uint64_t window, uint64_t lane, std::vector<uint64_t>& rows,
                 std::vector<uint32_t>& order) const {
  const bool shuffles = options_.shuffle_rows > 0;
  const uint64_t full_size = steps_per_window_ * options_.batch_size * options_.lanes;
  const uint64_t start = window * full_size;
  const uint64_t size = std::min(full_size, split_.size() - start);
  const uint64_t end = start + size * (lane + 1) / options_.lanes;

  // The short block at the end stays there, so a position's block is a division away.
  const uint64_t whole_blocks = split_.size() / kBlockRows;
  const uint64_t block_seed = draw(draw(options_.seed, kBlockStream), epoch);
  rows.clear();
  for (uint64_t at = start + size * lane / options_.lanes; at < end;) {
    uint64_t block = at / kBlockRows;
    if (shuffles && block < whole_blocks) block = permute(block_seed, whole_blocks, block);
    const uint64_t count = std::min(end - at, kBlockRows - at % kBlockRows);
    split_.append_rows(block * kBlockRows + at % kBlockRows, count, rows);
    at += count;
  }

  order.resize(rows.size());
  std::iota(order.begin(), order.end(), 0);
  if (!shuffles) return;
  const uint64_t seed = draw(draw(draw(draw(options_.seed, kWindowStream), epoch), window), lane);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[draw(seed, i) % i]);
}

}  // namespace flotilla::data
