#include "data/features.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>

#include "base/hash.h"
#include "base/text.h"

namespace flotilla::data {
namespace {

bool is_listed(const std::vector<std::string>& words, std::string_view cell) {
  return std::find(words.begin(), words.end(), cell) != words.end();
}

[[gnu::always_inline]] inline bool is_missing(const DataOptions& options, std::string_view cell) {
  return cell.empty() || (!options.missing.empty() && is_listed(options.missing, cell));
}

// Most dense cells are small counts, whose logarithms are worth keeping.
constexpr unsigned kSmallCounts = 1000;
const std::array<float, kSmallCounts>& small_logs() {
  static const auto logs = [] {
    std::array<float, kSmallCounts> table{};
    for (size_t i = 0; i < table.size(); ++i)
      table[i] = static_cast<float>(std::log1p(static_cast<double>(i)));
    return table;
  }();
  return logs;
}

// The value of up to three digits, or else kSmallCounts. None are 0. It does not branch on their
// number, which is hard to foresee.
[[gnu::always_inline]] inline unsigned small_count(std::string_view cell) {
  static constexpr std::array<unsigned, 4> kFirst{0, 0, 10, 100};
  static constexpr std::array<unsigned, 4> kMiddle{0, 0, 0, 10};
  if (cell.size() > 3) return kSmallCounts;
  const size_t filled = std::min<size_t>(cell.size(), 1);
  const char* text = std::array{"0", cell.data()}[filled];
  const auto digit = [&](size_t at) { return static_cast<unsigned>(text[at] - '0'); };
  const unsigned first = digit(0);
  const unsigned middle = digit(cell.size() / 2);
  const unsigned last = digit(cell.size() - filled);
  if (first > 9 || middle > 9 || last > 9) return kSmallCounts;
  return first * kFirst[cell.size()] + middle * kMiddle[cell.size()] + last;
}

std::optional<float> to_float(std::optional<double> number) {
  if (!number || std::abs(*number) > std::numeric_limits<float>::max()) return std::nullopt;
  return static_cast<float>(*number);
}

// "1.0" is the declared label "1", as programs that write tables often have it.
std::optional<size_t> find_label(const std::vector<std::string>& words, std::string_view cell) {
  auto found = std::find(words.begin(), words.end(), cell);
  if (found == words.end()) {
    const auto number = parse_number(cell);
    if (!number) return std::nullopt;
    found = std::find_if(words.begin(), words.end(),
                         [&](const std::string& word) { return parse_number(word) == number; });
  }
  if (found == words.end()) return std::nullopt;
  return found - words.begin();
}

std::optional<float> parse_label(const LabelOptions& label, std::string_view cell) {
  if (label.kind == LabelOptions::Kind::kClass) {
    const auto number = find_label(label.classes, cell);
    return number ? std::optional(static_cast<float>(*number)) : std::nullopt;
  }
  if (!label.positive.empty() || !label.negative.empty()) {
    if (find_label(label.positive, cell)) return 1;
    if (find_label(label.negative, cell) || label.negative.empty()) return 0;
    return label.positive.empty() ? std::optional(1.0F) : std::nullopt;
  }
  const unsigned count = small_count(cell);
  const std::optional<double> number =
      count < kSmallCounts ? std::optional<double>(count) : parse_number(cell);
  if (!number) return std::nullopt;
  if (label.at_least) return *number >= *label.at_least ? 1 : 0;
  if (label.kind == LabelOptions::Kind::kBinary && *number != 0 && *number != 1)
    return std::nullopt;
  return to_float(number);
}

std::string label_problem(const LabelOptions& label, std::string_view cell) {
  const char* problem =
      "is not 0 or 1; say what it means with data.label's positive and negative, "
      "at_least or classes, or set model.loss: regression";
  if (equal_ignoring_case(cell, label.column)) {
    problem = "is the column's name; if this line is a second header, remove it";
  } else if (label.kind == LabelOptions::Kind::kClass) {
    problem = "is not in data.label.classes; add it there";
  } else if (!label.positive.empty()) {
    problem = "is in neither data.label.positive nor data.label.negative; add it to one";
  } else if (label.at_least || label.kind == LabelOptions::Kind::kNumber) {
    problem = "is not a number";
  }
  return fmt::format("the label {} {}", quote(cell), problem);
}

std::optional<float> parse_dense(const DataOptions& options, std::string_view cell) {
  if (is_missing(options, cell)) return 0;
  if (options.dense_transform == DataOptions::Transform::kNone) return to_float(parse_number(cell));
  const std::optional<double> number = parse_number(cell);
  if (!number) return std::nullopt;
  return static_cast<float>(std::copysign(std::log1p(std::abs(*number)), *number));
}

}  // namespace

std::optional<CellProblem> append_example(const DataOptions& options, const ColumnMap& columns,
                                          std::span<const std::string_view> cells, Examples& out) {
  out.make_room();
  if (columns.label) {
    const std::string_view cell = cells[*columns.label];
    if (is_missing(options, cell)) return CellProblem{*columns.label, "the label is missing"};
    const auto label = parse_label(options.label, cell);
    if (!label) return CellProblem{*columns.label, label_problem(options.label, cell)};
    out.labels[out.size] = *label;
  }
  float* dense = out.dense.data() + out.size * out.dense_width;
  const bool takes_logs = options.dense_transform != DataOptions::Transform::kNone;
  const float* logs = small_logs().data();
  for (const size_t column : columns.dense) {
    if (const unsigned count = small_count(cells[column]);
        count < kSmallCounts &&
        (options.missing.empty() || !is_listed(options.missing, cells[column]))) {
      *dense++ = takes_logs ? logs[count] : static_cast<float>(count);
      continue;
    }
    const auto value = parse_dense(options, cells[column]);
    if (!value) {
      return CellProblem{
          column, fmt::format("{} is not a finite number such as 1234.5; correct it, list it in "
                              "data.missing, or move the column to data.sparse",
                              quote(cells[column]))};
    }
    *dense++ = *value;
  }
  uint64_t* ids = out.ids.data() + out.size * out.sparse_width;
  uint8_t* present = out.present.data() + out.size * out.sparse_width;
  for (const size_t column : columns.sparse) {
    *present++ = is_missing(options, cells[column]) ? 0 : 1;
    *ids++ = hash_text(cells[column]);
  }
  if (columns.id) out.tags[out.size].id = cells[*columns.id];
  if (columns.content) out.tags[out.size].content = cells[*columns.content];
  ++out.size;
  return std::nullopt;
}

}  // namespace flotilla::data
