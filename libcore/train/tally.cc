#include "train/tally.h"

#include <cmath>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::train {

void Tally::add_scores(ConstMatrix logits, ConstMatrix labels) {
  const std::lock_guard lock(mutex_);
  for (size_t r = 0; r < logits.rows && score_count_ < kMostScores; ++r) {
    if (!std::isnan(*labels.row(r)))
      scores_[score_count_++] = {*logits.row(r), *labels.row(r) == 1};
  }
  wants_scores_ = score_count_ < kMostScores;
}

void Tally::move_scores_to(wire::BeatT& beat) {
  const std::lock_guard lock(mutex_);
  beat.positives.reserve(score_count_);
  beat.negatives.reserve(score_count_);
  for (const auto& [logit, is_positive] : std::span(scores_).first(std::exchange(score_count_, 0)))
    (is_positive ? beat.positives : beat.negatives).push_back(logit);
  wants_scores_ = true;
}

void check_bad_rows(uint64_t count, uint64_t limit, const std::string& last) {
  if (count <= limit) return;
  if (limit == 0) throw InputError("{} (data.max_bad_rows lets a job skip such rows)", last);
  throw InputError("{} (more than {} are bad; correct them, or raise data.max_bad_rows)", last,
                   counted(limit, "row"));
}

}  // namespace flotilla::train
