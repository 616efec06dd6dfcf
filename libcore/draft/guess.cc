#include "draft/guess.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace flotilla::draft {
namespace {

using config::Value;

constexpr size_t kMostClasses = 100;
constexpr double kHeaviestId = 10;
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

// Its distinct values in order, which for numbers is by size.
std::vector<std::string> words_of(const Profile& column) {
  std::vector<std::string> words;
  words.reserve(column.counts.size());
  for (const auto& [word, count] : column.counts) words.push_back(word);
  if (column.is_numeric())
    std::ranges::sort(words, {}, [](const std::string& word) { return parse_number(word); });
  return words;
}

struct Class {
  std::vector<std::string> spellings;
  uint64_t rows = 0;
};

// The rarer first. Empty unless there are two, but for letter case, a final stop and a stray row.
std::vector<Class> two_classes(const Profile& column) {
  if (column.counts.size() > kMostClasses) return {};
  std::map<std::string, Class> by_word;
  for (const auto& [word, count] : column.counts) {
    Class& own = by_word[lowercase(word.substr(0, word.find_last_not_of('.') + 1))];
    own.spellings.push_back(word);
    own.rows += count;
  }
  std::vector<Class> classes;
  for (const auto& [word, own] : by_word) {
    if (by_word.size() != 3 || own.rows > 1 || column.values < 200) classes.push_back(own);
  }
  if (classes.size() != 2) return {};
  if (classes[0].rows >= classes[1].rows) std::swap(classes[0], classes[1]);
  return classes;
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
  if (!two_classes(column).empty())
    return (has_word(column.name, "label click target") ? 60 : 20) + at_edge +
           (is_plain_binary(column) ? 1 : 0);
  if (is_plain_binary(column)) return 3;
  return place + 1 == columns && (column.is_numeric() || column.counts.size() <= kMostClasses) ? 2
                                                                                               : 0;
}

void describe_label(const Profile& column, LabelGuess& guess) {
  const std::vector<std::string> words = words_of(column);
  std::vector<Class> two = two_classes(column);
  guess.good_rows = column.filled;
  guess.positives = two.empty() ? 0 : two[0].rows;
  if (words.size() == 1) {
    throw InputError(
        "the column {} holds only {} or nothing, and so is no label; fill in the other class, or "
        "name another with --label",
        quote(column.name), quote(words[0]));
  }
  if (is_plain_binary(column)) {
    guess.reason += ", and holds " + join(words, " and ");
  } else if (!two.empty()) {
    const bool is_one = two[1].spellings[0] == "1";
    guess.keys.set("positive", config::encode(two[is_one ? 1 : 0].spellings))
        .set("negative", config::encode(two[is_one ? 0 : 1].spellings));
    guess.good_rows = two[0].rows + two[1].rows;
    if (!is_one) guess.reason += ", and the rarer of its two values is taken as positive";
  } else if (column.is_numeric() && has_word(column.name, "rating stars")) {
    guess.keys.set("at_least", config::encode(column.most - std::floor(column.most / 5)));
    guess.reason += ", and the top of its scale is taken as positive";
  } else if (words.size() > 2 && words.size() <= kMostClasses && column.fractions == 0) {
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

// Real values of libsvm would be weights of any size.
void add_indexes(const Profile& column, std::vector<Guess>& guesses) {
  for (const std::string& index : words_of(column))
    guesses.push_back({index, true, false, "numbers",
                       Value::map().set("transform", Value::string("standardize"))});
}

// Of numbers that have a few words among them, the profile of the numbers alone.
std::optional<Profile> without_words(const Profile& column) {
  if (column.words.empty() || column.words.size() == Profile::kMostWords ||
      10 * column.numbers < 9 * column.values)
    return std::nullopt;
  Profile numbers = column;
  numbers.values = numbers.numbers;
  return numbers;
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
  for (const auto& [separator, count] : column.separators) {
    if (separator.empty() || 10 * count <= column.values) continue;
    return {column.name, false, true, fmt::format("lists with {} between their items", separator),
            Value::map()
                .set("separator", Value::string(separator))
                .set("pooling", Value::string("mean"))};
  }
  if (column.values >= 20 && 1000 * distinct >= 999 * column.values && !has_slots)
    return {.name = column.name, .reason = "it differs in every row, as a row id does"};
  const std::string categories = counted(distinct, "distinct value");
  if (!column.is_numeric()) return {column.name, false, true, "text, with " + categories};
  if (has_slots ||
      has_word(column.name, "id uid code zip key user item category client customer") ||
      is_numbered(column.name, 'c') || column.most > 1e12)
    return {column.name, false, true, "whole numbers that look like ids, with " + categories};
  const bool has_levels = distinct <= std::min<uint64_t>(kMostLevels, column.values / 20) &&
                          !is_numbered(column.name, 'i');
  return {column.name, true, has_levels,
          has_levels ? "whole numbers, with only " + categories : "whole numbers"};
}

Guess guess_among_words(const Profile& column, input::Format format) {
  const std::optional<Profile> numbers = without_words(column);
  Guess guess = guess_column(numbers ? *numbers : column, format);
  if (numbers && guess.is_dense)
    guess.keys.set("missing",
                   config::encode(std::vector(column.words.begin(), column.words.end())));
  return guess;
}

const char* why_left_out(const Profile& column, const LabelGuess& label, input::Format format) {
  if (column.filled == 0) return "it is always missing";
  if (format == input::Format::kLibsvm && column.name == "qid")
    return "it names a group of rows, as for evaluation.group_by";
  if (column.filled == label.positives && column.filled >= 20 && column.filled < label.good_rows)
    return "it is filled as often as the label is positive, and may give that away";
  return nullptr;
}

void add_times(const Profile& column, const std::string& format, std::vector<Guess>& guesses) {
  const auto is_day = [](const auto& each) {
    return each.first.size() <= 10 && !parse_number(each.first);
  };
  const bool has_hours = format != "%Y%m%d" && !std::ranges::all_of(column.counts, is_day);
  for (const std::string& part : split(has_hours ? "hour weekday" : "weekday", ' ')) {
    guesses.push_back(
        {fmt::format("{}_{}", column.name, part), false, true,
         fmt::format("the {} of a time", part),
         Value::map().set("column", Value::string(column.name)).set("time", Value::string(part))});
  }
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

Guesses guess_features(const Survey& survey, const LabelGuess& label, input::Format format) {
  Guesses guesses;
  for (const Profile& column : survey.columns) {
    if (&column == &survey.columns[label.column]) continue;
    const std::optional<std::string> time =
        column.has_lists || column.filled == 0 ? std::nullopt : time_format_of(column);
    if (const char* reason = why_left_out(column, label, format)) {
      guesses.all.push_back({.name = column.name, .reason = reason});
    } else if (format == input::Format::kLibsvm && column.heaviest > kHeaviestId &&
               column.counts.size() <= kMostLevels) {
      add_indexes(column, guesses.all);
    } else if (time && (column.dates > 0 || guesses.time_format.value_or(*time) == *time)) {
      if (column.dates == 0) guesses.time_format = time;
      add_times(column, *time, guesses.all);
    } else {
      guesses.all.push_back(guess_among_words(column, format));
      guesses.has_question_marks |= guesses.all.back().is_dense && column.counts.contains("?");
    }
  }
  return guesses;
}

}  // namespace flotilla::draft
