// What a model is to predict: `data.label`, or an entry of `data.labels`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/section.h"
#include "input/cell.h"

namespace flotilla::data {

struct LabelOptions {
  // What the cell's text must become. The loss decides it, and has the same order.
  enum class Kind { kAuto, kBinary, kClass, kNumber };

  void declare(config::Section& section);
  // With the keys that only one of several labels has.
  void declare_task(config::Section& section);
  void resolve(const config::Value& source);

  bool is_implicit() const { return implicit.value_or(false); }
  bool has_words() const { return !positive.empty() || !negative.empty(); }
  // Whether it lists the text, or takes all that it does not list for the other class.
  bool takes(std::string_view text) const;
  // Unset if the text is no such label. A binary label of -1 stays -1.
  std::optional<float> value_of(std::string_view text, input::Decimal decimal) const;
  std::string problem_with(std::string_view text) const;

  std::string column = "label";
  std::vector<std::string> positive;
  std::vector<std::string> negative;
  std::optional<double> at_least;
  std::vector<std::string> classes;
  std::optional<bool> implicit;
  Kind kind = Kind::kAuto;
  std::optional<std::string> name;
  double weight = 1;
  bool optional = false;
};

// Of "true" or "no", in any letter case.
std::optional<bool> truth_of(std::string_view text);

// Throws if a name is empty or is there twice.
void refuse_repeats(const std::vector<std::string>& names, const config::Value& source);

}  // namespace flotilla::data
