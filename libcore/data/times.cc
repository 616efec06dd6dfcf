#include "data/times.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>

#include "base/text.h"

namespace flotilla::data {
namespace {

namespace chrono = std::chrono;

// Takes so many digits off the text, after one of `marks` unless there are none.
std::optional<int> take_digits(std::string_view& text, std::string_view marks, size_t count) {
  const size_t first = marks.empty() ? 0 : 1;
  if (text.size() < first + count || (first == 1 && marks.find(text[0]) == std::string_view::npos))
    return std::nullopt;
  int number = 0;
  for (const char digit : text.substr(first, count)) {
    if (digit < '0' || digit > '9') return std::nullopt;
    number = 10 * number + (digit - '0');
  }
  text.remove_prefix(first + count);
  return number;
}

std::optional<double> start_of_day(int year, int month, int day) {
  const chrono::year_month_day date{chrono::year(year), chrono::month(static_cast<unsigned>(month)),
                                    chrono::day(static_cast<unsigned>(day))};
  if (!date.ok()) return std::nullopt;
  return 86400.0 * static_cast<double>(chrono::sys_days(date).time_since_epoch().count());
}

// Seconds east of UTC.
std::optional<int> read_zone(std::string_view text) {
  if (text.empty() || text == "Z" || text == "UTC" || text == "GMT") return 0;
  const int sign = text[0] == '-' ? -1 : 1;
  const std::optional<int> hours = take_digits(text, "+-", 2);
  const int minutes = take_digits(text, text.starts_with(':') ? ":" : "", 2).value_or(0);
  return hours && text.empty() ? std::optional(sign * 60 * (60 * *hours + minutes)) : std::nullopt;
}

}  // namespace

const std::vector<std::string>& time_part_names() {
  static const auto names =
      split("none minute hour weekday hour_of_week day day_of_year month year", ' ');
  return names;
}

std::optional<double> read_iso_time(std::string_view text) {
  const std::optional<int> year = take_digits(text, "", 4);
  const std::optional<int> month = take_digits(text, "-/", 2);
  const std::optional<int> day = take_digits(text, "-/", 2);
  const std::optional<double> midnight =
      year && month && day ? start_of_day(*year, *month, *day) : std::nullopt;
  if (!midnight || text.empty()) return midnight;
  const int hour = take_digits(text, " T", 2).value_or(24);
  const int minute = take_digits(text, ":", 2).value_or(0);
  double second = take_digits(text, ":", 2).value_or(0);
  if (text.starts_with('.')) {
    const std::string_view fraction = text.substr(0, text.find_first_not_of("0123456789", 1));
    second += parse_number(fraction).value_or(0);
    text.remove_prefix(fraction.size());
  }
  const std::optional<int> zone = read_zone(trim(text));
  if (hour > 23 || minute > 59 || second >= 61 || !zone) return std::nullopt;
  return *midnight + 3600 * hour + 60 * minute + second - *zone;
}

std::optional<double> read_time(std::string_view text, const std::string& format) {
  const std::string whole(text);
  std::tm parts{.tm_mday = 1, .tm_year = 70};
  if (::strptime(whole.c_str(), format.c_str(), &parts) != whole.c_str() + whole.size())
    return std::nullopt;
  const std::optional<double> midnight =
      start_of_day(parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
  if (!midnight) return std::nullopt;
  return *midnight + 3600 * parts.tm_hour + 60 * parts.tm_min + parts.tm_sec -
         static_cast<double>(parts.tm_gmtoff);
}

double unix_seconds(double number) {
  for (int unit = 0; unit < 3 && std::abs(number) >= 1e11; ++unit) number /= 1000;
  return number;
}

std::optional<double> read_cut(const std::string& text, const std::optional<std::string>& format) {
  if (const auto time = format ? read_time(text, *format) : std::nullopt) return time;
  const std::optional<double> number = parse_number(text);
  return number ? unix_seconds(*number) : read_iso_time(text);
}

// No format of times takes an exponent.
std::string cut_text(double seconds) {
  return fmt::format("{:.16e}", seconds);
}

int part_of(double seconds, TimePart part) {
  const chrono::sys_seconds time{
      chrono::seconds(static_cast<int64_t>(std::floor(std::clamp(seconds, -1e11, 1e11))))};
  const chrono::sys_days day = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date(day);
  const auto minutes = static_cast<int>((time - day).count() / 60);
  const int weekday = static_cast<int>(chrono::weekday(day).iso_encoding()) - 1;
  switch (part) {
    case TimePart::kMinute:
      return minutes % 60;
    case TimePart::kHour:
      return minutes / 60;
    case TimePart::kWeekday:
      return weekday;
    case TimePart::kHourOfWeek:
      return 24 * weekday + minutes / 60;
    case TimePart::kDay:
      return static_cast<int>(static_cast<unsigned>(date.day()));
    case TimePart::kDayOfYear:
      return static_cast<int>((day - chrono::sys_days(date.year() / 1 / 1)).count()) + 1;
    case TimePart::kMonth:
      return static_cast<int>(static_cast<unsigned>(date.month()));
    default:
      return static_cast<int>(date.year());
  }
}

}  // namespace flotilla::data
