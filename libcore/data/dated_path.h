// A path with a date in it, such as logs/%Y-%m-%d/%H, which names the files of many passes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace flotilla::data {

// Hours since 1970, by a calendar with no time zone.
using Hour = int64_t;

class DatedPath {
 public:
  // Whether it has %Y, %m and %d.
  static bool is_dated(std::string_view path);
  // The first and the last hour of a day or an hour, as in "2024-01-31", "20240131" or
  // "2024-01-31T08".
  static std::optional<std::pair<Hour, Hour>> parse(std::string_view text);

  explicit DatedPath(std::string pattern) : pattern_(std::move(pattern)) {}

  // Between two passes.
  Hour interval() const { return pattern_.find("%H") != std::string::npos ? 1 : 24; }
  // "2024-01-31", or by the hour "2024-01-31T08". Names sort as their times do.
  std::string name(Hour pass) const;
  std::string at(Hour pass) const;
  // A file in the innermost dated folder of a pass, or beside its dated files. Its name may have
  // fields too.
  std::string beside(Hour pass, const std::string& name) const;
  // It matches the files of every pass.
  std::string glob() const;
  // Of a file that the glob has matched.
  std::optional<Hour> pass_of(const std::string& file) const;

 private:
  std::string pattern_;
};

}  // namespace flotilla::data
