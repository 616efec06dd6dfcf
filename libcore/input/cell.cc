#include "input/cell.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>

#include "base/text.h"

namespace flotilla::input {
namespace {

// Whether it is a whole number with this mark between its thousands.
bool is_grouped(std::string_view text, char mark) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text.size() < 5 || text.size() % 4 == 0 || text[0] == '0') return false;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_digit = text[i] >= '0' && text[i] <= '9';
    if ((text.size() - i) % 4 == 0 ? text[i] != mark : !is_digit) return false;
  }
  return true;
}

// With `point` before the fraction, and one other mark between the thousands, if any.
std::optional<double> read_with(std::string_view text, char point) {
  std::string whole(text.substr(0, text.find(point)));
  const std::string_view fraction = text.substr(whole.size());
  if (const size_t mark = whole.find_first_of(".,' "); mark != std::string::npos) {
    const char between = whole[mark];
    if (!is_grouped(whole, between)) return std::nullopt;
    std::erase(whole, between);
  }
  return parse_number(fraction.empty() ? whole : whole.append(".").append(fraction.substr(1)));
}

// Minus signs and spaces that are not ASCII.
std::string in_ascii(std::string_view text) {
  std::string plain(text);
  for (const auto& [fancy, simple] : {std::pair<std::string_view, const char*>{"\u2212", "-"},
                                      {"\u00A0", " "},
                                      {"\u202F", " "},
                                      {"\u2019", "'"}}) {
    for (size_t at = 0; (at = plain.find(fancy, at)) != std::string::npos;)
      plain.replace(at, fancy.size(), simple);
  }
  return std::string(trim(plain));
}

template <class Number>
std::string_view write_number(Number number, std::string& room) {
  room.resize(32);
  return {room.data(), std::to_chars(room.data(), room.data() + room.size(), number).ptr};
}

std::string time_text(const Cell& cell) {
  const double seconds = std::floor(std::clamp(cell.as.number, -1e14, 1e14));
  const std::tm parts = fmt::gmtime(static_cast<std::time_t>(seconds));
  if (cell.kind == Cell::Kind::kDate) return fmt::format("{:%Y-%m-%d}", parts);
  const auto micros = std::min<int64_t>(999'999, std::llround((cell.as.number - seconds) * 1e6));
  return fmt::format("{:%Y-%m-%d %H:%M:%S}{}", parts,
                     micros > 0 ? fmt::format(".{:06}", micros) : "");
}

}  // namespace

std::string_view text_of(const Cell& cell, std::string& room) {
  using Kind = Cell::Kind;
  if (cell.is_text()) return cell.text();
  if (cell.kind == Kind::kSigned) return write_number(cell.as.whole, room);
  if (cell.kind == Kind::kUnsigned) return write_number(cell.as.bits, room);
  if (cell.kind == Kind::kDate || cell.kind == Kind::kTime) return room = time_text(cell);
  if (cell.is_list()) {
    std::string item;
    room = "[";
    for (size_t i = 0; cell.as.items != nullptr && i < cell.size; ++i)
      room.append(i > 0 ? ", " : "").append(text_of(cell.as.items[i], item));
    return room += "]";
  }
  // A column of integers becomes one of floats as soon as pandas finds a gap in it.
  const double number = cell.as.number;
  if (std::isnan(number)) return {};
  if (number == std::floor(number) && std::abs(number) < 0x1p63)
    return write_number(static_cast<int64_t>(number), room);
  return cell.kind == Kind::kFloat ? write_number(static_cast<float>(number), room)
                                   : write_number(number, room);
}

std::optional<double> read_number(std::string_view text, Decimal decimal) {
  if (decimal != Decimal::kComma) {
    if (const auto plain = parse_number(text)) return plain;
  }
  const std::string ascii = in_ascii(text);
  const std::optional<double> by_point = read_with(ascii, '.');
  const std::optional<double> by_comma = read_with(ascii, ',');
  if (decimal == Decimal::kPoint) return by_point;
  if (decimal == Decimal::kComma) return by_comma;
  if (!by_point || !by_comma) return by_point ? by_point : by_comma;
  if (ascii.find(',') == std::string::npos) return by_point;
  return decimal == Decimal::kLikelyComma ? by_comma : std::nullopt;
}

Decimal decimal_in(std::string_view text) {
  if (text.find_first_of(".,") == std::string_view::npos) return Decimal::kUnknown;
  const std::string ascii = in_ascii(text);
  const bool by_point = read_with(ascii, '.').has_value();
  if (by_point == read_with(ascii, ',').has_value()) return Decimal::kUnknown;
  return by_point ? Decimal::kPoint : Decimal::kComma;
}

}  // namespace flotilla::input
