#include "table/policy.h"

#include <cmath>

#include "table/shards.h"

namespace flotilla::table {

void Policy::declare(config::Section& section) {
  section.add("admit_after", admit_after, "An id gets a row once it has been seen so often.")
      .range(1, 255);
  section
      .add("admit_probability", admit_probability,
           "Or it gets one with this chance, each time that it is seen.")
      .range(1e-9, 1);
  section.add("max_age", max_age, "A row goes once it has not been seen for so many periods.")
      .range(1, 60'000);
  section.add("min_score", min_score, "A row goes once its score is below this.").range(0, 1e30);
  section
      .add("max_rows", max_rows,
           "After each period no more rows stay. Those with the lowest scores go.")
      .range(kShards, 1e15);
  const auto scores = [this] { return min_score || max_rows; };
  const char* condition = "`min_score` or `max_rows`";
  section.add("decay", decay, "The share of a row's shows and clicks that outlasts a period.")
      .range(0, 1)
      .only_with(condition, scores);
  section.add("show_weight", show_weight, "What a show with no click adds to the score.")
      .range(0, 1e6)
      .only_with(condition, scores);
  section.add("click_weight", click_weight, "What a click adds.")
      .range(0, 1e6)
      .only_with(condition, scores);
  section.choice("precision", precision, {"fp32", "bf16", "fp16"},
                 "How the weights are stored. With 16 bits the optimizer's state is in bf16.");
  section.add("keep_keys", keep_keys, "Note the text of each id, for `worker dump-table`.");
}

float Policy::decay_over(uint64_t periods) const {
  return periods == 0 ? 1 : static_cast<float>(std::pow(decay, static_cast<double>(periods)));
}

float Policy::score(float shows, float clicks) const {
  return static_cast<float>(show_weight * (shows - clicks) + click_weight * clicks);
}

std::array<float, 2> Policy::first_counts() const {
  const double weight = show_weight > 0 ? show_weight : click_weight;
  const auto count =
      static_cast<float>(weight > 0 ? std::max(1.0, 2 * min_score.value_or(0) / weight) : 1);
  return {count, show_weight > 0 ? 0 : count};
}

uint64_t Policy::patience() const {
  constexpr int64_t kUsualPeriods = 30;
  return static_cast<uint64_t>(max_age.value_or(kUsualPeriods));
}

}  // namespace flotilla::table
