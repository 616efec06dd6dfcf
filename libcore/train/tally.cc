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

void Tally::set_tables(const table::Store& store, const table::ShardSet& shards) {
  const std::lock_guard lock(mutex_);
  tables_.resize(store.has_tables() ? store.layout().tables.size() : 0);
  progress_.table_rows = 0;
  for (size_t t = 0; t < tables_.size(); ++t) {
    tables_[t] = store.figures(t, shards);
    progress_.table_rows += tables_[t].rows;
  }
  if (store.spill() != nullptr) spill_trouble_ = store.spill()->trouble();
}

std::vector<std::unique_ptr<wire::TableStatusT>> Tally::tables() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::unique_ptr<wire::TableStatusT>> all;
  all.reserve(tables_.size());
  for (const auto& [rows, bytes, spilled, admissions, evictions, lookups, hits] : tables_)
    all.push_back(std::make_unique<wire::TableStatusT>(
        wire::TableStatusT{{}, "", rows, bytes, spilled, admissions, evictions, lookups, hits}));
  return all;
}

std::string Tally::spill_trouble() const {
  const std::lock_guard lock(mutex_);
  return spill_trouble_;
}

void check_bad_rows(uint64_t count, uint64_t limit, const std::string& last) {
  if (count <= limit) return;
  if (limit == 0) throw InputError("{} (data.max_bad_rows lets a job skip such rows)", last);
  throw InputError("{} (more than {} are bad; correct them, or raise data.max_bad_rows)", last,
                   counted(limit, "row"));
}

}  // namespace flotilla::train
