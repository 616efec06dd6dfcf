// One value of a row, as any format gives it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "input/options.h"

namespace flotilla::input {

// It owns nothing. A missing value is empty text.
struct Cell {
  enum class Kind : uint8_t { kText, kSigned, kUnsigned, kFloat, kDouble, kDate, kTime, kList };

  static Cell of_text(std::string_view text) {
    return {Kind::kText, 1, text.size(), {.chars = text.data()}};
  }
  static Cell of_signed(int64_t whole) { return {Kind::kSigned, 1, 0, {.whole = whole}}; }
  static Cell of_unsigned(uint64_t bits) { return {Kind::kUnsigned, 1, 0, {.bits = bits}}; }
  // A date or a time is in seconds since 1970.
  static Cell of_number(Kind kind, double number) { return {kind, 1, 0, {.number = number}}; }
  static Cell of_list(std::span<const Cell> items) {
    return {Kind::kList, 1, items.size(), {.items = items.data()}};
  }

  bool is_text() const { return kind == Kind::kText; }
  bool is_list() const { return kind == Kind::kList; }
  std::string_view text() const { return {as.chars, size}; }
  // A list that is longer than its reader's limit may have a size and no items.
  std::span<const Cell> items() const { return {as.items, size}; }
  // Unset for text and lists.
  std::optional<double> number() const {
    if (kind == Kind::kSigned) return static_cast<double>(as.whole);
    if (kind == Kind::kUnsigned) return static_cast<double>(as.bits);
    return is_text() || is_list() ? std::nullopt : std::optional(as.number);
  }

  Kind kind = Kind::kText;
  float weight = 1;  // Of a list's item.
  size_t size = 0;
  union {
    const char* chars;
    int64_t whole;
    uint64_t bits;
    double number;
    const Cell* items;
  } as{};
};

// The cell as a text file would have it. That may be in `room`.
std::string_view text_of(const Cell& cell, std::string& room);

// A finite number as people write them: "1,234.5", "1.234,5", "−2". Unset if it goes against a mark
// that is known, and for "1,234" if none is.
std::optional<double> read_number(std::string_view text, Decimal decimal);
// For a format that writes its own numbers with a point, whatever the text in it has.
inline Decimal beside_points(Decimal decimal) {
  return decimal == Decimal::kComma ? Decimal::kLikelyComma : decimal;
}
// What the text of a number shows of its file.
Decimal decimal_in(std::string_view text);

}  // namespace flotilla::input
