// Small tools for reading users' text and for writing it into messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flotilla {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
// "a, b and 3 more".
std::string join_some(const std::vector<std::string>& parts, size_t most);
bool is_utf8(std::string_view text);
// The length of the UTF-8 character that starts `text`, or 0 if none does.
size_t utf8_length(std::string_view text);

// A finite decimal number that fills all of `text`.
std::optional<double> parse_number(std::string_view text);
// "inf", "-Infinity", "1e999"
bool is_infinite(std::string_view text);

// A whole decimal number. "010" is ten; "1_000", "1e6" and "8.0" are accepted.
std::optional<int64_t> parse_integer(std::string_view text);

// `text` with control characters, and bytes that are not UTF-8, written as \xNN.
std::string printable(std::string_view text);

// `text` in quotes, printable, and cut short if it is long.
std::string quote(std::string_view text);

// All of `text`, printable, as a string of JSON or a label of Prometheus.
std::string double_quoted(std::string_view text);

// Appends `text` as a cell between tabs, with \t, \n, \r and \\ for those characters.
void append_escaped(std::string_view text, std::string& line);

// "; did you mean 'x'?" for a candidate that is close to `word`, or else the candidates.
std::string suggest(std::string_view word, const std::vector<std::string>& candidates);

std::string with_commas(uint64_t number);                    // "97,683"
std::string roughly(double count);                           // "97,700"
std::string counted(uint64_t count, std::string_view noun);  // "1 row", "2 rows"
std::string bytes_text(double bytes);                        // "2.35 MB"
std::string duration_text(double seconds);                   // "42 s", "3 min 05 s"

}  // namespace flotilla
