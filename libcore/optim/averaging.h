// Model averaging: the mean of the weights after each update of the last whole window and of the
// one that is open.
//
// A sum of the weights would touch every row of a table in every step. But the mean of n values is
// the last one, less each change times the number of values before it, over n. So a weight has
// three planes that change only when it does: that sum for its window, the same from the start of
// the window before, and the number of its window.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "optim/update.h"

namespace flotilla::config {
class Section;
struct Value;
}  // namespace flotilla::config

namespace flotilla::optim {

struct Averaging {
  void declare(config::Section& section);
  void check(const config::Value& source) const;
  bool is_on() const { return rate.value_or(0) > 0; }
  bool operator==(const Averaging&) const = default;

  std::optional<double> rate;
  int64_t min_window = 1;
  int64_t max_window = 10000;
};

// The windows after some number of updates.
class Windows {
 public:
  // It is quick if `updates` has risen a little since the last call.
  void seek(const Averaging& options, uint64_t updates);
  // For the next update.
  void fill(Update& update) const;
  // `planes` are the three above, `stride` apart.
  void average(const float* weights, const float* planes, size_t stride,
               std::span<float> out) const;

 private:
  uint64_t updates_ = 0;
  uint64_t number_ = 0;
  uint64_t start_ = 0;
  uint64_t last_start_ = 0;
};

}  // namespace flotilla::optim
