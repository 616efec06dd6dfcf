#include "data/values.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace flotilla::data {
namespace {

using input::Cell;

// "260.0" as "260".
std::string_view without_zeros(std::string_view text, bool has_comma) {
  const size_t point = text.find_last_not_of('0');
  if (point == std::string_view::npos || point + 1 == text.size()) return text;
  if (text[point] != '.' && (!has_comma || text[point] != ',')) return text;
  const std::string_view whole = text.substr(0, point);
  const std::string_view digits = whole.substr(whole.starts_with('-') ? 1 : 0);
  const bool is_number =
      !digits.empty() && std::ranges::all_of(digits, [](char c) { return c >= '0' && c <= '9'; });
  const bool may_be_thousands = text.size() - point == 4 && has_comma;
  return is_number && !may_be_thousands ? whole : text;
}

// As Python prints the items of a list.
std::string_view without_quotes(std::string_view text) {
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

bool is_usual_missing(std::string_view text) {
  constexpr std::array<std::string_view, 10> kWords{"NA",  "N/A", "n/a",  "#N/A", "<NA>",
                                                    "NaN", "nan", "null", "NULL", "\\N"};
  if (text.size() < 2 || text.size() > 4 || (text[0] >= '0' && text[0] <= '9')) return false;
  return std::ranges::find(kWords, text) != kWords.end();
}

void Datum::refuse(std::string problem) const {
  throw BadCell{column, std::move(problem)};
}

bool Datum::is_listed(std::string_view text) const {
  return std::ranges::count(options.missing, text) + std::ranges::count(feature.missing, text) > 0;
}

Datum Datum::single() const {
  if (!cell.is_list()) return *this;
  if (cell.size > 1)
    refuse(fmt::format("it holds {} where one is expected", counted(cell.size, "value")));
  return with(cell.size == 1 ? cell.items()[0] : Cell());
}

std::optional<double> Datum::number() const {
  std::string room;
  const bool has_words = !options.missing.empty() || !feature.missing.empty();
  std::optional<double> found = cell.number();
  if (found && !has_words && std::isfinite(*found)) return found;
  const std::string_view text = text_of(cell, room);
  if (text.empty() || is_listed(text)) return std::nullopt;
  if (!found) found = input::read_number(text, decimal);
  if (found && std::isfinite(*found))
    return has_words && is_listed(without_zeros(text, true)) ? std::nullopt : found;
  const std::string word = lowercase(text);
  if (is_usual_missing(text) || is_usual_missing(word) || word == "na" || word == "none")
    return std::nullopt;
  if (const std::optional<bool> truth = truth_of(text)) return *truth;
  if (is_infinite(text))
    throw BadCell{column,
                  quote(text) + " is not a finite number; correct it, or list it in data.missing",
                  true};
  if (decimal != input::Decimal::kUnknown && input::read_number(text, input::Decimal::kLikelyComma))
    refuse(fmt::format(
        "{} does not have the decimal {} of the other numbers; correct it, or data.decimal",
        quote(text), decimal == input::Decimal::kComma ? "comma" : "point"));
  if (input::read_number(text, input::Decimal::kComma))
    refuse(
        quote(text) +
        " may have a decimal comma or one between thousands; set data.decimal to comma or point");
  refuse(quote(text) +
         " is not a finite number such as 1234.5; correct it, list it in data.missing, or move the "
         "column to data.sparse");
}

std::optional<double> Datum::time(bool is_instant) const {
  if (cell.kind == Cell::Kind::kTime || cell.kind == Cell::Kind::kDate) return cell.as.number;
  std::string room;
  const std::string_view text = category(room);
  if (text.empty()) return std::nullopt;
  if (const auto found = options.time_format ? read_time(text, *options.time_format) : std::nullopt)
    return found;
  if (const auto found = read_iso_time(text)) return found;
  if (options.time_format)
    refuse(
        fmt::format("{} is not a time of the form {}", quote(text), quote(*options.time_format)));
  // A smaller one is likelier 20240131 than of the early 1970s, and a later one 20240131083000.
  const std::optional<double> number =
      input::read_number(text, cell.is_text() ? decimal : input::Decimal::kPoint);
  if (number && (!is_instant || (std::abs(*number) >= 1e8 && unix_seconds(*number) < 1e10)))
    return unix_seconds(*number);
  refuse(quote(text) + " is neither ISO 8601 nor Unix time; give its form in data.time_format");
}

std::string_view Datum::category(std::string& room) const {
  std::string_view text = text_of(cell, room);
  if (is_listed(text)) return {};
  if (options.verbatim || !may_be_respelled(text)) return text;
  if (is_usual_missing(text)) return {};
  if (text == "True" || text == "TRUE") return "true";
  if (text == "False" || text == "FALSE") return "false";
  text = without_zeros(text, decimal >= input::Decimal::kComma);
  return is_listed(text) ? "" : text;
}

void Datum::items(std::vector<Cell>& into, size_t most) const {
  into.clear();
  const auto refuse_long = [&] {
    refuse(fmt::format("its list is longer than the limit of {}; shorten it, or raise data.max_ids",
                       with_commas(most)));
  };
  if (cell.is_list() && cell.size > most) refuse_long();
  if (cell.is_list()) return into.assign(cell.items().begin(), cell.items().end());
  if (!cell.is_text() || (!feature.separator && feature.width == 1)) return into.push_back(cell);
  std::string_view text = cell.text();
  const bool is_bracketed = text.starts_with('[') && text.ends_with(']');
  if (is_bracketed) text = trim(text.substr(1, text.size() - 2));
  if (is_listed(text) || (!options.verbatim && is_usual_missing(text))) return;
  const bool takes_runs = !feature.separator || *feature.separator == " ";
  const bool has_comma =
      decimal == input::Decimal::kComma || options.decimal == input::Decimal::kComma;
  const char* marks = has_comma ? " \t\n;|" : " \t\n;|,";
  while (!text.empty()) {
    const size_t end = takes_runs ? text.find_first_of(feature.separator ? " \t\n" : marks)
                                  : text.find(*feature.separator);
    const std::string_view item = trim(text.substr(0, end));
    if (!item.empty() || !takes_runs)
      into.push_back(Cell::of_text(is_bracketed ? without_quotes(item) : item));
    if (into.size() > most) refuse_long();
    if (end == std::string_view::npos) return;
    text.remove_prefix(end + (takes_runs ? 1 : feature.separator->size()));
    if (text.empty() && !takes_runs) into.emplace_back();
  }
}

}  // namespace flotilla::data
