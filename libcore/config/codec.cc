#include "config/codec.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::config {
namespace {

constexpr int64_t kMaxRange = 100'000;

[[noreturn]] void expected(const Value& value, std::string_view what) {
  if (value.is_null()) value.fail(fmt::format("expected {}, not null", what));
  value.fail(fmt::format("expected {}, not {}", what,
                         quote(value.is_scalar() ? value.text : to_line(value))));
}

struct NumberedName {
  std::string stem;
  std::string digits;
};

NumberedName split_number(std::string_view name) {
  const size_t start = name.find_last_not_of("0123456789") + 1;
  return {std::string(name.substr(0, start)), std::string(name.substr(start))};
}

void add_names(const Value& value, Names& names) {
  std::string text;
  decode(value, text);
  const size_t dots = text.find("..");
  const NumberedName first = split_number(trim(std::string_view(text).substr(0, dots)));
  if (dots == std::string::npos || first.digits.empty()) {
    names.emplace_back(trim(text));
    return;
  }
  const NumberedName last = split_number(trim(std::string_view(text).substr(dots + 2)));
  const int64_t from = parse_integer(first.digits).value_or(-1);
  const int64_t to = parse_integer(last.digits).value_or(-1);
  const bool same_stem = last.stem.empty() || equal_ignoring_case(first.stem, last.stem);
  if (!same_stem || from < 0 || to < from || to - from >= kMaxRange) {
    expected(value, "a rising range of at most 100,000 names, such as C1..C26");
  }
  for (int64_t i = 0; i <= to - from; ++i) {
    names.push_back(fmt::format("{}{:0{}}", first.stem, from + i, first.digits.size()));
  }
}

}  // namespace

bool is_url(std::string_view path) {
  const size_t end = path.find("://");
  return end > 0 && end != std::string_view::npos && path.find('/') == end + 1;
}

void decode(const Value& value, bool& into) {
  const std::string word = lowercase(value.text);
  into = word == "true" || word == "yes" || word == "on" || word == "1";
  if (!into && word != "false" && word != "no" && word != "off" && word != "0") {
    expected(value, "true or false");
  }
}

void decode(const Value& value, int64_t& into) {
  const auto number = parse_integer(trim(value.text));
  if (!number) expected(value, "a whole number");
  into = *number;
}

void decode(const Value& value, double& into) {
  const auto number = parse_number(trim(value.text));
  if (!number) expected(value, "a number");
  into = *number;
}

void decode(const Value& value, std::string& into) {
  if (!value.is_scalar()) expected(value, "text (put it in quotes)");
  into = value.text;
}

void decode(const Value& value, Names& into) {
  into.clear();
  if (!value.is_list()) add_names(value, into);
  for (const Value& item : value.items) add_names(item, into);
}

// A lone letter is a power of 1,024, as systemd and Docker have it.
void decode(const Value& value, Bytes& into) {
  const std::string text = lowercase(value.text);
  const size_t end = text.find_last_of("0123456789.") + 1;
  const std::string_view unit = trim(std::string_view(text).substr(end));
  const size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string_view rest = unit.substr(unit.empty() ? 0 : 1);
  const std::string digits = text.substr(0, end);
  const auto whole = parse_integer(digits);
  const double number = whole ? static_cast<double>(*whole) : parse_number(digits).value_or(0);
  const double bytes = number * std::pow(rest == "b" ? 1000 : 1024, power);
  if (power == std::string::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib") ||
      bytes < 1 || bytes > 1e18)
    expected(value, "a size, such as 8GB or 512MiB");
  into.count = static_cast<uint64_t>(bytes);
}

Value encode(Bytes value) {
  return Value::plain(std::to_string(value.count));
}

void decode(const Value& value, Paths& into) {
  decode<std::string>(value, into);
  for (std::string& path : into) {
    if (path.empty()) expected(value, "a path");
    if (is_url(path)) continue;
    // The system resolves "..", since a folder before it may be a symbolic link.
    std::filesystem::path whole;
    for (const auto& part : std::filesystem::path(value.folder) / path) {
      std::error_code error;
      if (part == ".." && std::filesystem::is_directory(whole, error)) {
        whole = std::filesystem::canonical(whole, error).parent_path();
      } else if (part != "." && !part.empty()) {
        whole /= part;
      }
    }
    path = whole;
  }
}

void decode(const Value& value, Value& into) {
  into = value;
}

Names names_in(const std::string& key, const Value& entry) {
  Names names;
  add_names({.kind = Value::Kind::kScalar, .text = key, .place = entry.place, .key = entry.key},
            names);
  return names;
}

Value encode(bool value) {
  return Value::plain(value ? "true" : "false");
}

Value encode(int64_t value) {
  return Value::plain(std::to_string(value));
}

Value encode(double value) {
  std::string text = fmt::format("{}", value);
  // YAML 1.1 readers take 1e-08 for text, and 1.0e-08 for a number.
  const size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) {
    text.insert(exponent, ".0");
  }
  return Value::plain(text);
}

Value encode(const std::string& value) {
  return Value::string(value);
}

Value encode(const Value& value) {
  return value;
}

}  // namespace flotilla::config
