#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace flotilla::train {

// The weight of the positives and of the negatives that got each score, from which AUC follows.
//
// It is exact up to a number of buckets. Beyond that, scores lose their lowest bits, as few as will
// do. Buckets are thus narrow wherever the scores are, however small or close together, and the
// result does not depend on how the examples were divided before merging.
//
// If it is grouped, scores lose at most half their bits, and then groups are left out by their
// hash.
class ScoreCounts {
 public:
  static constexpr size_t kMaxBuckets = size_t{1} << 18;

  struct GroupAuc {
    std::optional<double> auc;  // The mean by weight, over the groups that have both classes.
    uint64_t groups = 0;
  };

  explicit ScoreCounts(bool is_grouped = false, size_t most_buckets = kMaxBuckets)
      : is_grouped_(is_grouped), most_buckets_(most_buckets) {}
  // It may only fall.
  void limit(size_t most_buckets);

  // `score` is a probability, and `group` a hash.
  void add(float score, bool positive, double weight = 1, uint64_t group = 0);
  // The `words` and the `level` of another.
  void merge(std::span<const uint64_t> words, uint32_t level);

  // Unset if either class has no examples.
  std::optional<double> auc() { return group_auc().auc; }
  GroupAuc group_auc();
  // The mean precision at the positives. Unset if there are none.
  std::optional<double> average_precision();

  // Four words a bucket. It may change `level`, which says how much has been given up.
  std::vector<uint64_t> words();
  uint32_t level() const { return level_; }
  // Of the groups, on average.
  double share_kept() const;

 private:
  struct Bucket {
    uint64_t group;
    uint64_t key;
    double positives;
    double negatives;
  };
  uint32_t shift(uint32_t level) const;
  bool keeps(uint64_t group) const;
  void compact();
  void coarsen(uint32_t level);

  bool is_grouped_;
  size_t most_buckets_;
  uint32_t level_ = 0;
  std::vector<Bucket> buckets_;  // Sorted and distinct only after `compact`.
};

}  // namespace flotilla::train
