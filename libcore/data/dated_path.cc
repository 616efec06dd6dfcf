#include "data/dated_path.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/text.h"

namespace flotilla::data {
namespace {

namespace chrono = std::chrono;

constexpr std::string_view kFieldLetters = "YmdH";
constexpr std::string_view kDigits = "0123456789";
using DateFields = std::array<int, 4>;  // In that order.

size_t field_digits(size_t field) {
  return field == 0 ? 4 : 2;
}

// Which field starts `text`, if one does.
size_t field_at(std::string_view text) {
  return text.size() >= 2 && text[0] == '%' ? kFieldLetters.find(text[1]) : std::string::npos;
}

std::optional<Hour> hour_of(const DateFields& fields) {
  const chrono::year_month_day date{chrono::year(fields[0]),
                                    chrono::month(static_cast<unsigned>(fields[1])),
                                    chrono::day(static_cast<unsigned>(fields[2]))};
  if (!date.ok() || fields[0] < 1970 || fields[3] > 23) return std::nullopt;
  return 24 * chrono::sys_days(date).time_since_epoch().count() + std::max(0, fields[3]);
}

template <class Spell>
std::string with_fields(std::string_view pattern, const Spell& spell) {
  std::string text;
  while (!pattern.empty()) {
    const size_t field = field_at(pattern);
    text += field != std::string::npos ? spell(field) : std::string(1, pattern[0]);
    pattern.remove_prefix(field != std::string::npos ? 2 : 1);
  }
  return text;
}

std::string filled(std::string_view pattern, Hour hour) {
  const chrono::year_month_day date{chrono::sys_days(chrono::days(hour / 24))};
  const std::array<int64_t, 4> values{static_cast<int>(date.year()),
                                      static_cast<unsigned>(date.month()),
                                      static_cast<unsigned>(date.day()), hour % 24};
  return with_fields(pattern, [&](size_t field) {
    return fmt::format("{:0{}}", values[field], field_digits(field));
  });
}

bool has_field(std::string_view part) {
  return with_fields(part, [](size_t /*field*/) { return std::string(); }) != part;
}

// The glob has done the matching. This only has to find the fields, so any wildcard stands for any
// text.
bool read_fields(std::string_view pattern, std::string_view name, DateFields& fields) {
  if (pattern.empty()) return name.empty();
  DateFields own = fields;
  bool matches = false;
  if (const size_t field = field_at(pattern); field != std::string::npos) {
    const size_t digits = field_digits(field);
    if (name.size() < digits || name.find_first_not_of(kDigits) < digits) return false;
    own[field] = static_cast<int>(parse_integer(name.substr(0, digits)).value_or(0));
    matches = (fields[field] < 0 || fields[field] == own[field]) &&
              read_fields(pattern.substr(2), name.substr(digits), own);
  } else if (const size_t kind = std::string_view("*?[{").find(pattern[0]);
             kind != std::string::npos) {
    const size_t end = std::min(pattern.find("*?]}"[kind]), pattern.size() - 1);
    for (size_t taken = 0; taken <= name.size() && !matches; ++taken)
      matches = read_fields(pattern.substr(end + 1), name.substr(taken), own);
  } else {
    matches = name.starts_with(pattern[0]) && read_fields(pattern.substr(1), name.substr(1), own);
  }
  if (matches) fields = own;
  return matches;
}

}  // namespace

bool DatedPath::is_dated(std::string_view path) {
  return std::ranges::all_of(std::array{"%Y", "%m", "%d"}, [&](const char* field) {
    return path.find(field) != std::string::npos;
  });
}

std::optional<std::pair<Hour, Hour>> DatedPath::parse(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits,
                [](char c) { return std::string_view("-/Tt _.:Z").find(c) != std::string::npos; });
  const bool has_hour = digits.size() >= 10;
  if (digits.find_first_not_of('0', 10) == std::string::npos && has_hour) digits.resize(10);
  DateFields fields{-1, -1, -1, -1};
  const auto hour = read_fields(has_hour ? "%Y%m%d%H" : "%Y%m%d", digits, fields) ? hour_of(fields)
                                                                                  : std::nullopt;
  if (!hour) return std::nullopt;
  return std::pair(*hour, *hour + (has_hour ? 0 : 23));
}

std::string DatedPath::name(Hour pass) const {
  return filled(interval() == 1 ? "%Y-%m-%dT%H" : "%Y-%m-%d", pass);
}

std::string DatedPath::at(Hour pass) const {
  return filled(pattern_, pass);
}

std::string DatedPath::beside(Hour pass, const std::string& name) const {
  std::vector<std::string> parts = split(pattern_, '/');
  const size_t all = parts.size();
  while (!has_field(parts.back())) parts.pop_back();
  const std::string& last = parts.back();
  const bool names_files =
      parts.size() == all && last.find_first_of("*?[{.", last.rfind('%')) != std::string::npos;
  if (names_files) parts.pop_back();
  parts.push_back(name);
  return filled(join(parts, "/"), pass);
}

std::string DatedPath::glob() const {
  return with_fields(pattern_, [](size_t field) {
    return join(std::vector<std::string>(field_digits(field), "[0-9]"), "");
  });
}

std::optional<Hour> DatedPath::pass_of(const std::string& file) const {
  const std::vector<std::string> wanted = split(pattern_, '/');
  const std::vector<std::string> parts = split(file, '/');
  DateFields fields{-1, -1, -1, -1};
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (has_field(wanted[i]) && (i >= parts.size() || !read_fields(wanted[i], parts[i], fields)))
      return std::nullopt;
  }
  return hour_of(fields);
}

}  // namespace flotilla::data
