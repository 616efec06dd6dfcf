// What a cell means: a number, a time, a category, a list of those, or nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/options.h"
#include "input/table.h"

namespace flotilla::data {

// A cell is wrong. The reader adds where its row is.
struct BadCell {
  size_t column;
  std::string problem;
  bool is_fatal = false;  // No limit lets its row be skipped.
};

// One column of one row. What is wrong with it throws BadCell.
struct Datum {
  // Unset if it is missing.
  std::optional<double> number() const;
  // `is_instant` says that a mere number will not do, as it would for telling early from late.
  std::optional<double> time(bool is_instant) const;
  // Its one spelling as a category, which may be in `room`. Empty if it is missing.
  std::string_view category(std::string& room) const;
  // A list's items, the parts of text between separators, or else the cell alone.
  void items(std::vector<input::Cell>& into, size_t most) const;
  // With the one item of a list in place of the list.
  Datum single() const;
  Datum with(input::Cell other) const { return {other, column, decimal, options, feature}; }
  [[noreturn]] void refuse(std::string problem) const;

  input::Cell cell;
  size_t column;
  input::Decimal decimal;
  const DataOptions& options;
  const Feature& feature;

 private:
  bool is_listed(std::string_view text) const;
};

// "NA", "null", "\N" and their like.
bool is_usual_missing(std::string_view text);

// Whether `Datum::category` could change this text, in a job that lists no missing words.
inline bool may_be_respelled(std::string_view text) {
  if (text.size() <= 5) return true;
  // One branch, since a last 0 alone is too common to foresee: "0" after a mark or another zero.
  const auto last = static_cast<unsigned char>(text.back());
  const auto before = static_cast<unsigned char>(text[text.size() - 2]);
  return (static_cast<unsigned>(last ^ '0') << 8 | before) <= '0';
}

}  // namespace flotilla::data
