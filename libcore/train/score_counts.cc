#include "train/score_counts.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace flotilla::train {
namespace {

constexpr uint32_t kMostGroupedShift = 12;
constexpr uint32_t kLastLevel = 63;

// A number that rises with the score, and is as fine near 1 as near 0. The bits of floats that are
// not negative are in the same order as the floats, and 1 - score is exact from 0.5 up.
uint32_t key_of(float score) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return score <= 0.5F ? bits(score) : 2 * bits(0.5F) - bits(1 - score);
}

}  // namespace

uint32_t ScoreCounts::shift(uint32_t level) const {
  return is_grouped_ ? std::min(level, kMostGroupedShift) : level;
}

bool ScoreCounts::keeps(uint64_t group) const {
  return group <= UINT64_MAX >> (level_ - shift(level_));
}

double ScoreCounts::share_kept() const {
  return std::ldexp(1, -static_cast<int>(level_ - shift(level_)));
}

void ScoreCounts::limit(size_t most_buckets) {
  most_buckets_ = most_buckets;
  if (buckets_.size() >= 2 * most_buckets_) compact();
  buckets_.shrink_to_fit();
}

void ScoreCounts::add(float score, bool positive, double weight, uint64_t group) {
  if (!keeps(group) || weight == 0) return;
  buckets_.push_back({group, uint64_t{key_of(score)} >> shift(level_), positive ? weight : 0,
                      positive ? 0 : weight});
  if (buckets_.size() >= 2 * most_buckets_) compact();
}

void ScoreCounts::merge(std::span<const uint64_t> words, uint32_t level) {
  level = std::min(level, kLastLevel);
  coarsen(std::max(level_, level));
  for (; words.size() >= 4; words = words.subspan(4)) {
    if (!keeps(words[0])) continue;
    buckets_.push_back({words[0], words[1] >> (shift(level_) - shift(level)),
                        std::bit_cast<double>(words[2]), std::bit_cast<double>(words[3])});
  }
  if (buckets_.size() >= 2 * most_buckets_) compact();
}

void ScoreCounts::coarsen(uint32_t level) {
  if (level == level_) return;
  for (Bucket& bucket : buckets_) bucket.key >>= shift(level) - shift(level_);
  level_ = level;
  std::erase_if(buckets_, [&](const Bucket& bucket) { return !keeps(bucket.group); });
}

void ScoreCounts::compact() {
  const auto place = [](const Bucket& bucket) { return std::pair(bucket.group, bucket.key); };
  if (!std::ranges::is_sorted(buckets_, {}, place)) std::ranges::sort(buckets_, {}, place);
  while (true) {
    size_t count = 0;
    for (const Bucket bucket : buckets_) {
      if (count > 0 && place(buckets_[count - 1]) == place(bucket)) {
        buckets_[count - 1].positives += bucket.positives;
        buckets_[count - 1].negatives += bucket.negatives;
      } else {
        buckets_[count++] = bucket;
      }
    }
    buckets_.resize(count);
    if (count <= most_buckets_ || level_ == kLastLevel) return;
    coarsen(level_ + 1);
  }
}

// A group's is the chance that a positive scores above a negative, with a tie counting half.
ScoreCounts::GroupAuc ScoreCounts::group_auc() {
  compact();
  GroupAuc result;
  double sum = 0;
  double weight = 0;
  for (size_t first = 0, end = 0; first < buckets_.size(); first = end) {
    double pairs = 0;
    double positives = 0;
    double negatives = 0;
    for (; end < buckets_.size() && buckets_[end].group == buckets_[first].group; ++end) {
      pairs += buckets_[end].positives * (negatives + buckets_[end].negatives / 2);
      positives += buckets_[end].positives;
      negatives += buckets_[end].negatives;
    }
    if (positives == 0 || negatives == 0) continue;
    result = {pairs / (positives * negatives), result.groups + 1};
    sum += *result.auc * (positives + negatives);
    weight += positives + negatives;
  }
  if (result.groups > 1) result.auc = sum / weight;
  return result;
}

std::optional<double> ScoreCounts::average_precision() {
  compact();
  double sum = 0;
  double positives = 0;
  double all = 0;
  for (size_t i = buckets_.size(); i-- > 0;) {
    positives += buckets_[i].positives;
    all += buckets_[i].positives + buckets_[i].negatives;
    sum += buckets_[i].positives * positives / all;
  }
  return positives > 0 ? std::optional(sum / positives) : std::nullopt;
}

std::vector<uint64_t> ScoreCounts::words() {
  compact();
  std::vector<uint64_t> result;
  result.reserve(4 * buckets_.size());
  for (const Bucket& bucket : buckets_) {
    result.insert(result.end(),
                  {bucket.group, bucket.key, std::bit_cast<uint64_t>(bucket.positives),
                   std::bit_cast<uint64_t>(bucket.negatives)});
  }
  return result;
}

}  // namespace flotilla::train
