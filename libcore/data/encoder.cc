#include "data/encoder.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>

#include "base/text.h"

namespace flotilla::data {
namespace {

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

[[gnu::always_inline]] inline unsigned small_count(const input::Cell& cell) {
  if (cell.is_text()) return small_count(cell.text());
  const bool is_whole =
      cell.kind == input::Cell::Kind::kSigned || cell.kind == input::Cell::Kind::kUnsigned;
  return is_whole && cell.as.bits < kSmallCounts ? static_cast<unsigned>(cell.as.bits)
                                                 : kSmallCounts;
}

float narrow(double number, size_t column) {
  if (std::abs(number) <= std::numeric_limits<float>::max()) return static_cast<float>(number);
  throw BadCell{
      column,
      fmt::format("{} is not a finite number in 32 bits; correct it, or use the transform log",
                  number)};
}

}  // namespace

Encoder::Encoder(const Recipe& recipe)
    : recipe_(recipe), options_(recipe.options), negatives_(recipe.labels.size()) {}

// Once a file has shown that its labels are 0 and 1, those take a short way.
float Encoder::label(const input::Row& row, size_t task) {
  const LabelOptions& label = options_.tasks[task];
  const input::Cell cell = row[recipe_.labels[task]];
  if (label.kind == LabelOptions::Kind::kBinary && !label.has_words() && !label.at_least &&
      options_.missing.empty() && negatives_[task] == 1 && cell.is_text() && cell.size == 1) {
    if (const auto bit = static_cast<unsigned>(cell.text()[0] - '0'); bit <= 1)
      return static_cast<float>(bit);
  }
  const Datum own = value(row, recipe_.labels[task], plain_).single();
  const std::string_view text = text_of(own.cell, room_);
  if (text.empty() || std::ranges::count(options_.missing, text) > 0 ||
      (is_usual_missing(text) && !label.takes(text))) {
    if (label.optional) return NAN;
    own.refuse("the label is missing");
  }
  const std::optional<float> found =
      label.value_of(text, own.cell.is_text() ? row.decimal : input::Decimal::kPoint);
  if (!found) own.refuse(label.problem_with(text));
  if (label.kind != LabelOptions::Kind::kBinary) return *found;
  negatives_[task] |= (*found == 0 ? 1 : 0) | (*found < 0 ? 2 : 0);
  if (negatives_[task] == 3) {
    throw BadCell{
        own.column,
        "the labels hold both 0 and -1; say what they mean with data.label's positive and negative",
        true};
  }
  return std::max(*found, 0.0F);
}

float Encoder::weight(const input::Row& row) const {
  const Datum own = value(row, *recipe_.weight, plain_).single();
  const std::optional<double> number = own.number();
  if (!number || *number < 0)
    own.refuse(number ? "the weight is below 0" : "the weight is missing");
  return narrow(*number, own.column);
}

double Encoder::time(const input::Row& row) const {
  const Datum own = value(row, *recipe_.time, plain_).single();
  const std::optional<double> time = own.time(false);
  if (!time) own.refuse("the time is missing, by which data.holdout_by places the row");
  return *time;
}

std::optional<double> Encoder::number_of(const Datum& value) {
  if (value.feature.time == TimePart::kNone) return value.number();
  const std::optional<double> time = value.time(true);
  return time ? std::optional<double>(part_of(*time, value.feature.time)) : std::nullopt;
}

void Encoder::measure(const input::Row& row, const Recipe::Source& source,
                      std::vector<double>& out) {
  const Datum whole = value(row, source.column, *source.feature);
  const auto width = static_cast<size_t>(source.feature->width);
  whole.items(items_, recipe_.query.most_items);
  if (items_.empty() || (items_.size() == 1 && !number_of(whole.with(items_[0])))) {
    out.insert(out.end(), width, NAN);
    return;
  }
  if (items_.size() != width) {
    whole.refuse(fmt::format("it holds {}, but its `width` in data.features is {}",
                             counted(items_.size(), "value"), width));
  }
  for (const input::Cell& item : items_) out.push_back(number_of(whole.with(item)).value_or(NAN));
}

float* Encoder::write_declared(const input::Row& row, const Recipe::Source& source, float* out) {
  const Feature& feature = *source.feature;
  const Transform transform =
      feature.transform == Transform::kDefault ? options_.dense_transform : feature.transform;
  numbers_.clear();
  measure(row, source, numbers_);
  std::fill_n(out, feature.floats(), 0.0F);
  for (size_t i = 0; i < numbers_.size(); ++i) {
    double number = numbers_[i];
    size_t place = i;
    if (std::isnan(number)) continue;
    if (transform == Transform::kLog) number = std::copysign(std::log1p(std::abs(number)), number);
    if (transform == Transform::kStandardize && !feature.lacks_moments())
      number = (number - feature.mean[i]) / feature.deviation[i];
    if (transform == Transform::kBuckets) {
      place = i * feature.buckets() +
              static_cast<size_t>(std::ranges::upper_bound(feature.boundaries, number) -
                                  feature.boundaries.begin());
      number = 1;
    }
    out[place] = narrow(number * feature.scale, source.column);
  }
  return out + feature.floats();
}

void Encoder::write_dense(const input::Row& row, float* out) {
  const bool takes_logs = options_.dense_transform == Transform::kLog;
  const bool has_words = !options_.missing.empty();
  const float* logs = small_logs().data();
  for (const Recipe::Source& source : recipe_.dense) {
    const input::Cell cell = row[source.column];
    if (!source.is_plain || cell.is_list()) {
      out = write_declared(row, source, out);
    } else if (const unsigned count = small_count(cell); count < kSmallCounts && !has_words) {
      *out++ = takes_logs ? logs[count] : static_cast<float>(count);
    } else {
      const double number = value(row, source.column, plain_).number().value_or(0);
      *out++ = narrow(takes_logs ? std::copysign(std::log1p(std::abs(number)), number) : number,
                      source.column);
    }
  }
}

void Encoder::write_tags(const input::Row& row, Examples& out) {
  for (size_t i = 0; i < out.tag_width; ++i) {
    const Datum own = value(row, recipe_.tags[i], plain_);
    out.tags[out.size * out.tag_width + i] =
        recipe_.purpose.tags_categories ? own.single().category(room_) : text_of(own.cell, room_);
  }
}

void Encoder::append(const input::Row& row, Examples& out) {
  out.make_room();
  write_tags(row, out);
  for (size_t task = 0; task < recipe_.labels.size(); ++task)
    out.labels[out.size * out.label_width + task] = label(row, task);
  if (options_.tasks[0].is_implicit()) out.labels[out.size] = 1;
  if (recipe_.weight) out.weights[out.size] = weight(row);
  if (recipe_.time) time(row);
  write_dense(row, out.dense.data() + out.size * out.dense_width);
  write_ids(row, out);
  out.close();
}

std::string Encoder::describe(const input::Row& row) {
  Examples one(recipe_);
  append(row, one);
  std::vector<std::string> parts;
  for (size_t task = 0; task < recipe_.labels.size(); ++task) {
    const LabelOptions& own = options_.tasks[task];
    parts.push_back(
        fmt::format("{}={}", own.name.value_or(own.column),
                    std::isnan(one.labels[task]) ? "(missing)" : fmt::to_string(one.labels[task])));
  }
  if (recipe_.weight) parts.push_back(fmt::format("{}={:.6g}", *options_.weight, one.weights[0]));
  const float* values = one.dense.data();
  for (size_t i = 0; i < recipe_.dense.size(); ++i) {
    const size_t floats = recipe_.dense[i].feature->floats();
    const std::string text = fmt::format("{:.6g}", fmt::join(values, values + floats, ","));
    parts.push_back(options_.dense[i] + "=" + (floats == 1 ? text : "[" + text + "]"));
    values += floats;
  }
  for (size_t i = 0; i < recipe_.sparse.size(); ++i)
    parts.push_back(options_.sparse[i] + "=" + describe_ids(row, recipe_.sparse[i]));
  return printable(join(parts, "  "));
}

}  // namespace flotilla::data
