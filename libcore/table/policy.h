// How a table's rows come, go and are stored. All of it follows from steps and data, and never from
// a clock or the cluster.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "backend/device.h"
#include "config/section.h"

namespace flotilla::table {

struct Policy {
  void declare(config::Section& section);

  bool admits() const { return admit_after > 1 || admit_probability < 1; }
  bool expires() const { return max_age || min_score || max_rows; }
  bool has_counts() const { return admits() || min_score || max_rows; }
  // Whether it needs the ends of periods.
  bool shrinks() const { return expires() || admit_after > 1; }
  bool is_plain() const {
    return !admits() && !expires() && precision == backend::Precision::kFloat;
  }

  // What is left of a count after so many periods.
  float decay_over(uint64_t periods) const;
  float score(float shows, float clicks) const;
  // The shows and clicks of a row that is loaded with none. It scores twice `min_score`.
  std::array<float, 2> first_counts() const;
  // The periods after which the sightings of an id with no row are forgotten.
  uint64_t patience() const;

  int64_t admit_after = 1;
  double admit_probability = 1;
  std::optional<int64_t> max_age;
  std::optional<double> min_score;
  std::optional<int64_t> max_rows;
  double decay = 0.98;
  double show_weight = 0.1;
  double click_weight = 1;
  backend::Precision precision = backend::Precision::kFloat;
  bool keep_keys = false;
};

// Steps fall into periods, and tables shrink at the end of each.
struct Calendar {
  uint64_t period_at(uint64_t step) const {
    return first_period + (steps > 0 && step > first_step ? (step - first_step) / steps : 0);
  }

  uint64_t first_period = 0;
  uint64_t first_step = 0;
  uint64_t steps = 0;  // Of a period, or 0 if none ends.
  // Lanes that stream take some empty steps at their end, and how many is up to the cluster.
  bool skips_empty_steps = false;
};

}  // namespace flotilla::table
