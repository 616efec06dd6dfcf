#include "data/label.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/text.h"

namespace flotilla::data {
namespace {

constexpr int64_t kMaxClasses = 65536;

// "1.0" is the declared label "1", and "YES" is "yes", as programs that write tables often have it.
std::optional<size_t> find_label(const std::vector<std::string>& words, std::string_view cell) {
  auto found = std::ranges::find(words, cell);
  if (found != words.end()) return found - words.begin();
  const auto number = input::read_number(cell, input::Decimal::kUnknown);
  found = std::ranges::find_if(words, [&](const std::string& word) {
    return number ? parse_number(word) == number : equal_ignoring_case(word, cell);
  });
  return found == words.end() ? std::nullopt : std::optional<size_t>(found - words.begin());
}

}  // namespace

void LabelOptions::declare(config::Section& section) {
  section.add("column", column, "Its name.");
  section.add("positive", positive, "Cells that mean 1. With no `negative`, all others mean 0.");
  section.add("negative", negative, "Cells that mean 0. With no `positive`, all others mean 1.");
  section.add("at_least", at_least, "Numbers from this one up mean 1, and smaller ones 0.");
  section.add("classes", classes, "The classes' names, or a number n for 0 to n-1.");
  section.add("implicit", implicit,
              "For retrieval: there is no such column, and every row is a positive pair.");
}

void LabelOptions::declare_task(config::Section& section) {
  declare(section);
  section.add("name", name, "What the summary calls this task. Unset: its column.");
  section.choice("loss", kind, {"auto", "binary", "multiclass", "regression"},
                 "In place of `model.loss`.");
  section.add("weight", weight, "The factor of its loss in the sum of all.").range(0, 1e6);
  section.add("optional", optional, "A row may lack it, and then counts only for the other tasks.");
}

void LabelOptions::resolve(const config::Value& source) {
  const int forms = (has_words() ? 1 : 0) + (at_least ? 1 : 0) + (classes.empty() ? 0 : 1);
  if (is_implicit() && (forms > 0 || column != LabelOptions().column))
    source["implicit"].fail(
        "such a label has no column and no values; set its `column`, `at_least`, `positive`, "
        "`negative` and `classes` to null, or remove this");
  if (forms > 1) source.fail("give only one of positive and negative, at_least, or classes");
  for (const std::string& word : positive) {
    if (std::ranges::count(negative, word) > 0)
      source.fail(fmt::format("{} is both positive and negative; keep one", quote(word)));
  }
  if (classes.size() == 1) {
    const int64_t count = parse_integer(classes[0]).value_or(0);
    if (count < 2 || count > kMaxClasses)
      source["classes"].fail("give the classes' names, or their number from 2 to 65,536");
    classes.clear();
    for (int64_t i = 0; i < count; ++i) classes.push_back(std::to_string(i));
  }
  refuse_repeats(classes, source["classes"]);
}

bool LabelOptions::takes(std::string_view text) const {
  if (!optional && positive.empty() != negative.empty()) return true;
  return std::ranges::count(positive, text) + std::ranges::count(negative, text) +
             std::ranges::count(classes, text) >
         0;
}

std::optional<float> LabelOptions::value_of(std::string_view text, input::Decimal decimal) const {
  if (kind == Kind::kClass) {
    const auto number = find_label(classes, text);
    return number ? std::optional(static_cast<float>(*number)) : std::nullopt;
  }
  if (has_words()) {
    if (std::ranges::count(negative, text) > 0) return 0;
    if (find_label(positive, text)) return 1;
    if (find_label(negative, text) || negative.empty()) return 0;
    return positive.empty() ? std::optional(1.0F) : std::nullopt;
  }
  const bool is_digit = text.size() == 1 && text[0] >= '0' && text[0] <= '9';
  const std::optional<double> number = is_digit ? text[0] - '0' : input::read_number(text, decimal);
  if (!number) return at_least ? std::nullopt : std::optional<float>(truth_of(text));
  if (at_least) return *number >= *at_least ? 1 : 0;
  if (kind == Kind::kBinary && *number != 0 && std::abs(*number) != 1) return std::nullopt;
  if (std::abs(*number) > std::numeric_limits<float>::max()) return std::nullopt;
  return static_cast<float>(*number);
}

std::string LabelOptions::problem_with(std::string_view text) const {
  const char* problem =
      "is not 0 or 1; say what it means with data.label's positive and negative, "
      "at_least or classes, or set model.loss: regression";
  if (equal_ignoring_case(text, column)) {
    problem = "is the column's name; if this line is a second header, remove it";
  } else if (kind == Kind::kClass) {
    problem = "is not in data.label.classes; add it there";
  } else if (!positive.empty()) {
    problem = "is in neither data.label.positive nor data.label.negative; add it to one";
  } else if (at_least || kind == Kind::kNumber) {
    problem = "is not a number";
  }
  return fmt::format("the label {} {}", quote(text), problem);
}

std::optional<bool> truth_of(std::string_view text) {
  if (equal_ignoring_case(text, "true") || equal_ignoring_case(text, "yes")) return true;
  if (equal_ignoring_case(text, "false") || equal_ignoring_case(text, "no")) return false;
  return std::nullopt;
}

void refuse_repeats(const std::vector<std::string>& names, const config::Value& source) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.empty()) source.fail("a name is empty; remove it");
    if (!seen.insert(lowercase(name)).second)
      source.fail(fmt::format("{} is listed twice; keep one", quote(name)));
  }
}

}  // namespace flotilla::data
