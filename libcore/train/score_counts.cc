#include "train/score_counts.h"

#include <algorithm>
#include <bit>

namespace flotilla::train {

namespace {

// A number that rises with the score, and is as fine near 1 as near 0. The bits of floats that are
// not negative are in the same order as the floats, and 1 - score is exact from 0.5 up.
uint32_t key_of(float score) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return score <= 0.5F ? bits(score) : 2 * bits(0.5F) - bits(1 - score);
}

}  // namespace

ScoreCounts::ScoreCounts(uint32_t shift, const std::vector<uint64_t>& words)
    : shift_(std::min(shift, 31U)) {
  for (size_t i = 0; i + 2 < words.size(); i += 3) {
    buckets_.push_back({words[i], words[i + 1], words[i + 2]});
  }
}

void ScoreCounts::add(float score, bool positive) {
  buckets_.push_back({key_of(score) >> shift_, positive ? 1U : 0U, positive ? 0U : 1U});
  if (buckets_.size() >= 2 * kMaxBuckets) compact();
}

void ScoreCounts::merge(const ScoreCounts& other) {
  coarsen(std::max(shift_, other.shift_));
  for (Bucket bucket : other.buckets_) {
    bucket.key >>= shift_ - other.shift_;
    buckets_.push_back(bucket);
  }
  compact();
}

void ScoreCounts::coarsen(uint32_t shift) {
  for (Bucket& bucket : buckets_) bucket.key >>= shift - shift_;
  shift_ = shift;
}

void ScoreCounts::compact() {
  std::sort(buckets_.begin(), buckets_.end(),
            [](const Bucket& a, const Bucket& b) { return a.key < b.key; });
  while (true) {
    size_t count = 0;
    for (const Bucket bucket : buckets_) {
      if (count > 0 && buckets_[count - 1].key == bucket.key) {
        buckets_[count - 1].positives += bucket.positives;
        buckets_[count - 1].negatives += bucket.negatives;
      } else {
        buckets_[count++] = bucket;
      }
    }
    buckets_.resize(count);
    if (count <= kMaxBuckets) return;
    coarsen(shift_ + 1);
  }
}

// The chance that a positive scores above a negative, with a tie counting half.
std::optional<double> ScoreCounts::auc() {
  compact();
  double pairs = 0;
  double positives = 0;
  double negatives = 0;
  for (const Bucket& bucket : buckets_) {
    const auto tied = static_cast<double>(bucket.negatives);
    pairs += static_cast<double>(bucket.positives) * (negatives + tied / 2);
    positives += static_cast<double>(bucket.positives);
    negatives += tied;
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return pairs / (positives * negatives);
}

std::vector<uint64_t> ScoreCounts::words() {
  compact();
  std::vector<uint64_t> result;
  for (const Bucket& bucket : buckets_) {
    result.insert(result.end(), {bucket.key, bucket.positives, bucket.negatives});
  }
  return result;
}

}  // namespace flotilla::train
