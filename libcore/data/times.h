// Timestamps, as seconds since 1970 in UTC.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flotilla::data {

enum class TimePart {
  kNone,
  kMinute,
  kHour,
  kWeekday,
  kHourOfWeek,
  kDay,
  kDayOfYear,
  kMonth,
  kYear
};
const std::vector<std::string>& time_part_names();

// "2024-01-31", or "2024-01-31T08:30:00.25+01:00" and its shorter forms.
std::optional<double> read_iso_time(std::string_view text);
// As strptime has it.
std::optional<double> read_time(std::string_view text, const std::string& format);
// Unix time in seconds, or in milli-, micro- or nanoseconds, as its size shows.
double unix_seconds(double number);

// The time of `data.holdout_from`, and text that gives back these very seconds.
std::optional<double> read_cut(const std::string& text, const std::optional<std::string>& format);
std::string cut_text(double seconds);

// Monday is weekday 0. Days and months start at 1.
int part_of(double seconds, TimePart part);

}  // namespace flotilla::data
