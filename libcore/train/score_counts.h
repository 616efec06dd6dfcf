#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace flotilla::train {

// How many positives and negatives got each score, from which AUC follows.
//
// It is exact up to kMaxBuckets distinct scores. Beyond that, scores lose their lowest bits, as few
// as will do. Buckets are thus narrow wherever the scores are, however small or close together,
// and the result does not depend on how the examples were divided before merging.
class ScoreCounts {
 public:
  static constexpr size_t kMaxBuckets = size_t{1} << 18;

  ScoreCounts() = default;
  ScoreCounts(uint32_t shift, const std::vector<uint64_t>& words);

  // `score` is a probability.
  void add(float score, bool positive);
  void merge(const ScoreCounts& other);

  // Unset if either class has no examples.
  std::optional<double> auc();

  // The bits that scores have lost, and three words a bucket. `words` may change `shift`.
  std::vector<uint64_t> words();
  uint32_t shift() const { return shift_; }

 private:
  struct Bucket {
    uint64_t key;
    uint64_t positives;
    uint64_t negatives;
  };
  void compact();
  void coarsen(uint32_t shift);

  uint32_t shift_ = 0;
  std::vector<Bucket> buckets_;  // Sorted and distinct only after `compact`.
};

}  // namespace flotilla::train
