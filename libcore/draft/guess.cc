#include "draft/guess.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace flotilla::draft {
namespace {

using config::Value;

constexpr size_t kMostClasses = 100;
constexpr size_t kMostLevels = 1000;  // Of a number that is a category too.

bool has_word(const std::string& name, const char* words) {
  std::string spaced = " ";
  for (size_t i = 0; i < name.size(); ++i) {
    const auto is = [&](size_t at, int (*test)(int)) {
      return test(static_cast<unsigned char>(name[at])) != 0;
    };
    if (i > 0 && is(i, ::isupper) && is(i - 1, ::islower)) spaced += ' ';
    spaced += is(i, ::isalpha) ? name[i] : ' ';
  }
  spaced = lowercase(spaced) + " ";
  return std::ranges::any_of(split(words, ' '), [&](const std::string& word) {
    return spaced.find(" " + word + " ") != std::string::npos;
  });
}

// "C14"
bool is_numbered(const std::string& name, char letter) {
  return name.size() > 1 && std::tolower(static_cast<unsigned char>(name[0])) == letter &&
         name.find_first_not_of("0123456789", 1) == std::string::npos;
}

bool is_plain_binary(const Profile& column) {
  std::set<std::string> words;
  for (const auto& [word, count] : column.counts) words.insert(lowercase(word));
  const auto is_within = [&](const std::set<std::string>& pair) {
    return std::ranges::includes(pair, words);
  };
  return !words.empty() && column.longest_list == 1 &&
         (is_within({"0", "1"}) || is_within({"-1", "1"}) || is_within({"-1", "+1"}) ||
          is_within({"false", "true"}) || is_within({"no", "yes"}));
}

// The rank of the likeliest is the highest, and of one that cannot be the label 0.
int label_rank(const Profile& column, size_t place, size_t columns) {
  const std::vector<std::string> usual = split(
      "label labels click clicked is_click target y class income outcome response converted "
      "conversion rating",
      ' ');
  if (column.filled == 0 || column.longest_list > 1) return 0;
  if (const auto named = data::find_name(usual, column.name)) return 100 - static_cast<int>(*named);
  const int at_edge = place == 0 || place + 1 == columns ? 10 : 0;
  if (column.counts.size() == 2)
    return (has_word(column.name, "label click target") ? 60 : 20) + at_edge +
           (is_plain_binary(column) ? 1 : 0);
  if (is_plain_binary(column)) return 3;
  return place + 1 == columns && (column.is_numeric() || column.counts.size() <= kMostClasses) ? 2
                                                                                               : 0;
}

void describe_label(const Profile& column, LabelGuess& guess) {
  std::vector<std::string> words;
  for (const auto& [word, count] : column.counts) words.push_back(word);
  if (is_plain_binary(column)) {
    guess.reason += ", and holds " + join(words, " and ");
  } else if (words.size() == 2) {
    if (column.counts.at(words[0]) < column.counts.at(words[1])) std::swap(words[0], words[1]);
    guess.keys.set("positive", config::encode(std::vector{words[1]}))
        .set("negative", config::encode(std::vector{words[0]}));
    guess.reason += ", and the rarer of its two values is taken as positive";
  } else if (column.is_numeric() && has_word(column.name, "rating stars")) {
    guess.keys.set("at_least", config::encode(column.most - std::floor(column.most / 5)));
    guess.reason += ", and the top of its scale is taken as positive";
  } else if (words.size() > 2 && words.size() <= kMostClasses && column.fractions == 0) {
    if (column.is_numeric())
      std::ranges::sort(words, {}, [](const std::string& word) { return parse_number(word); });
    guess.keys.set("classes", config::encode(words));
    guess.reason += fmt::format(", and has {} values, taken as classes", words.size());
  } else if (column.is_numeric()) {
    guess.is_regression = true;
    guess.reason += ", and is a number";
  } else {
    throw InputError(
        "the column {} has {} that are not numbers, and so is no label; name another with --label",
        quote(column.name), counted(words.size(), "distinct value"));
  }
}

// Empty for ISO 8601 and Unix time. Unset if the column holds no times.
std::optional<std::string> time_format_of(const Profile& column) {
  if (column.dates == column.values) return "";
  if (!column.is_numeric() || !has_word(column.name, "time timestamp ts date datetime hour day dt"))
    return std::nullopt;
  for (const char* format : {"%Y%m%d", "%y%m%d%H", "%Y%m%d%H", "%Y%m%d%H%M%S"}) {
    const size_t digits = std::string_view(format).size() + (format[1] == 'Y' ? 2 : 0);
    const auto fits = [&](const auto& each) {
      const std::optional<double> time =
          each.first.size() == digits ? data::read_time(each.first, format) : std::nullopt;
      return time && *time > 6e8 && *time < 3e9;
    };
    if (std::ranges::all_of(column.counts, fits)) return format;
  }
  return column.least >= 1e8 ? std::optional("") : std::nullopt;
}

Guess guess_list(const Profile& column, input::Format format) {
  const bool is_tensor = format >= input::Format::kIdx;
  if (column.is_numeric() && column.shortest_list == column.longest_list &&
      (column.fractions > 0 || is_tensor)) {
    Guess guess{column.name, true, false, "a vector of " + counted(column.longest_list, "number")};
    guess.keys.set("width", config::encode(static_cast<int64_t>(column.longest_list)));
    if (is_tensor && column.least >= 0 && column.most > 1 && column.most <= 255)
      guess.keys.set("transform", Value::string("none")).set("scale", config::encode(1.0 / 255));
    return guess;
  }
  Guess guess{column.name, false, true, "lists of up to " + counted(column.longest_list, "id")};
  if (format != input::Format::kLibsvm && format != input::Format::kLibffm)
    guess.keys.set("pooling", Value::string("mean"));
  return guess;
}

Guess guess_column(const Profile& column, input::Format format) {
  const size_t distinct = column.counts.size();
  const bool has_slots = format >= input::Format::kLibsvm && format <= input::Format::kValueSlot;
  if (column.has_lists && (column.longest_list > 1 || has_slots)) return guess_list(column, format);
  if (distinct == 1 && (!has_slots || format == input::Format::kMultiSlot))
    return {.name = column.name,
            .reason = "it has one value, " + quote(column.counts.begin()->first)};
  if (column.is_numeric() && column.fractions > 0 && !is_numbered(column.name, 'c'))
    return {column.name, true, false, "numbers"};
  if (column.values >= 20 && 1000 * distinct >= 999 * column.values && !has_slots)
    return {.name = column.name, .reason = "it differs in every row, as a row id does"};
  if (10 * column.with_bars > column.values) {
    return {
        column.name, false, true, "lists with | between their items",
        Value::map().set("separator", Value::string("|")).set("pooling", Value::string("mean"))};
  }
  const std::string categories = counted(distinct, "distinct value");
  if (!column.is_numeric()) return {column.name, false, true, "text, with " + categories};
  if (has_slots || has_word(column.name, "id uid code zip key user item category") ||
      is_numbered(column.name, 'c') || column.most > 1e12)
    return {column.name, false, true, "whole numbers that look like ids, with " + categories};
  const bool has_levels = distinct <= std::min<uint64_t>(kMostLevels, column.values / 20) &&
                          !is_numbered(column.name, 'i');
  return {column.name, true, has_levels,
          has_levels ? "whole numbers, with only " + categories : "whole numbers"};
}

}  // namespace

LabelGuess guess_label(const Survey& survey, const std::optional<std::string>& named) {
  std::vector<std::string> names;
  LabelGuess guess;
  int best = 0;
  for (const Profile& column : survey.columns) {
    const int rank = label_rank(column, names.size(), survey.columns.size());
    if (rank > best) std::tie(best, guess.column) = std::pair(rank, names.size());
    names.push_back(column.name);
  }
  guess.reason =
      best >= 60 ? "A guess: it has a label's name"
                 : "A guess: no column has a label's name; this one has a label's place or values";
  if (named) {
    if (!data::find_name(names, *named))
      throw InputError("--label: there is no column {}{}", quote(*named), suggest(*named, names));
    guess = {.column = *data::find_name(names, *named), .reason = "It was named by --label"};
  } else if (best == 0) {
    throw InputError("no column looks like a label; name one with --label{}", suggest("", names));
  }
  guess.keys.set("column", Value::string(names[guess.column]));
  describe_label(survey.columns[guess.column], guess);
  return guess;
}

Guesses guess_features(const Survey& survey, size_t label, input::Format format) {
  Guesses guesses;
  for (const Profile& column : survey.columns) {
    if (&column == &survey.columns[label]) continue;
    const std::optional<std::string> time =
        column.has_lists || column.filled == 0 ? std::nullopt : time_format_of(column);
    if (column.filled == 0) {
      guesses.all.push_back({.name = column.name, .reason = "it is always missing"});
    } else if (format == input::Format::kLibsvm && column.name == "qid") {
      guesses.all.push_back(
          {.name = column.name, .reason = "it names a group of rows, as for evaluation.group_by"});
    } else if (time && (column.dates > 0 || guesses.time_format.value_or(*time) == *time)) {
      if (column.dates == 0) guesses.time_format = time;
      for (const char* part : {"hour", "weekday"}) {
        guesses.all.push_back({fmt::format("{}_{}", column.name, part), false, true,
                               fmt::format("the {} of a time", part),
                               Value::map()
                                   .set("column", Value::string(column.name))
                                   .set("time", Value::string(part))});
      }
    } else {
      guesses.all.push_back(guess_column(column, format));
      guesses.has_question_marks |= guesses.all.back().is_dense && column.counts.contains("?");
    }
  }
  return guesses;
}

}  // namespace flotilla::draft
