// What each column is likely to be for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/value.h"
#include "draft/profile.h"

namespace flotilla::draft {

struct LabelGuess {
  size_t column = 0;
  config::Value keys;  // Of `data.label`.
  bool is_regression = false;
  uint64_t good_rows = 0;  // In the sample.
  uint64_t positives = 0;  // The rows of its rarer class, if it has two.
  std::string reason;
};

// `named` is the user's choice, if any.
LabelGuess guess_label(const Survey& survey, const std::optional<std::string>& named);

// A feature, or with no role a column that is left out.
struct Guess {
  std::string name;
  bool is_dense = false;
  bool is_sparse = false;
  std::string reason;
  config::Value keys;  // Of its entry in `data.features`.
};

struct Guesses {
  std::vector<Guess> all;
  std::optional<std::string> time_format;
  bool has_question_marks = false;  // Among numbers.
};

Guesses guess_features(const Survey& survey, const LabelGuess& label, input::Format format);

}  // namespace flotilla::draft
