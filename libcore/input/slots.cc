// Lines of words with spaces between them: libsvm, libffm, and Paddle's MultiSlot, slot:value and
// value:slot.
#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "input/formats.h"

namespace flotilla::input {
namespace {

constexpr size_t kNoColon = std::string_view::npos;

// Takes the first word off the line. Empty at its end.
std::string_view take_word(std::string_view& line) {
  size_t start = 0;
  while (start < line.size() && (line[start] == ' ' || line[start] == '\t')) ++start;
  size_t end = start;
  while (end < line.size() && line[end] != ' ' && line[end] != '\t') ++end;
  const std::string_view word = line.substr(start, end - start);
  line.remove_prefix(end);
  return word;
}

bool is_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

// How many slots a line of MultiSlot has. Unset if it is none.
std::optional<size_t> count_slots(std::string_view line) {
  size_t slots = 0;
  for (std::string_view word; !(word = take_word(line)).empty(); ++slots) {
    if (!is_digits(word) || word.size() > 9) return std::nullopt;
    for (int64_t left = parse_integer(word).value_or(0); left > 0; --left) {
      if (take_word(line).empty()) return std::nullopt;
    }
  }
  return slots;
}

// "label index:value ..." or "label field:index:value ...". A '#' starts a comment.
class LibsvmTable final : public KeyedTable {
 public:
  LibsvmTable(const Opening& opening, std::unique_ptr<RecordScanner> records, bool has_fields)
      : KeyedTable(opening, std::move(records)),
        has_fields_(has_fields),
        wants_indexes_(std::ranges::any_of(query.columns(), is_digits, &Query::Column::name)) {}

  bool next() override {
    while (scanner->next_filled()) {
      if (!trim(scanner->record()).starts_with('#')) return true;
    }
    return false;
  }

 private:
  void take_apart(std::string_view line) override {
    line = line.substr(0, line.find('#'));
    const std::optional<size_t> label = want("label");
    const std::optional<size_t> features = has_fields_ ? std::nullopt : want("features");
    size_t number = 0;
    for (std::string_view word; !(word = take_word(line)).empty(); ++number) {
      const size_t colon = word.rfind(':');
      if (number == 0 && colon == kNoColon) {
        if (label) give(*label, Cell::of_text(word));
      } else if (word.starts_with("qid:")) {
        if (const auto group = want("qid")) give(*group, Cell::of_text(word.substr(4)));
      } else {
        take_pair(word, colon, number, features);
      }
    }
    for (size_t column = 0; wants_indexes_ && !has_fields_ && column < values.size(); ++column) {
      const Query::Column& wanted = query.columns()[column];
      if (values[column].empty() && wanted.is_number && is_digits(wanted.name))
        give(column, Cell::of_number(Cell::Kind::kDouble, 0));
    }
  }

  void take_pair(std::string_view word, size_t colon, size_t number, std::optional<size_t> column) {
    const std::string_view text = colon == kNoColon ? "" : word.substr(colon + 1);
    const std::optional<double> value = text == "1" ? 1 : parse_number(text);
    std::string_view index = word.substr(0, colon);
    const size_t inner = index.find(':');
    if (!value || index.empty() || (inner != kNoColon) != has_fields_) {
      const std::string problem =
          fmt::format("{} is not {}index:value, with a finite value; correct it", quote(word),
                      has_fields_ ? "field:" : "");
      if (is_infinite(text)) throw InputError("{}: word {}: {}", where(), number + 1, problem);
      refuse(number, problem);
    }
    if (has_fields_) {
      column = want(index.substr(0, inner));
      index.remove_prefix(inner + 1);
    } else if (const auto own = wants_indexes_ ? want(index) : std::nullopt) {
      const double before = values[*own].empty() ? 0 : values[*own][0].as.number;
      values[*own].assign(1, Cell::of_number(Cell::Kind::kDouble, before + *value));
    }
    Cell cell = Cell::of_text(index);
    cell.weight = static_cast<float>(*value);
    if (column && *value != 0) give(*column, cell);
  }

  const bool has_fields_;
  const bool wants_indexes_;
};

class PairTable final : public KeyedTable {
 public:
  PairTable(const Opening& opening, std::unique_ptr<RecordScanner> records, bool has_slot_first)
      : KeyedTable(opening, std::move(records)), has_slot_first_(has_slot_first) {}

 private:
  void take_apart(std::string_view line) override {
    size_t number = 0;
    for (std::string_view word; !(word = take_word(line)).empty(); ++number) {
      const size_t colon = has_slot_first_ ? word.find(':') : word.rfind(':');
      if (colon == kNoColon)
        refuse(number, fmt::format("{} is not {}; correct it", quote(word),
                                   has_slot_first_ ? "slot:value" : "value:slot"));
      const std::string_view left = word.substr(0, colon);
      const std::string_view right = word.substr(colon + 1);
      if (const auto column = want(has_slot_first_ ? left : right))
        give(*column, Cell::of_text(has_slot_first_ ? right : left));
    }
  }

  const bool has_slot_first_;
};

// For each slot a count, and so many values. With no `data.columns` they are slot1, slot2 and so
// on.
class MultiSlotTable final : public KeyedTable {
 public:
  MultiSlotTable(const Opening& opening, std::unique_ptr<RecordScanner> records)
      : KeyedTable(opening, std::move(records)), slots_(query.options.columns) {
    size_t count = 0;
    scanner->look_ahead(
        [&](std::string_view line) { return (count = count_slots(line).value_or(0)) == 0; });
    const auto is_label = [&](const std::string& name) {
      return find_name(query.labels, name) && !query.find(name);
    };
    if (count + std::ranges::count_if(slots_, is_label) == slots_.size() && count > 0)
      std::erase_if(slots_, is_label);
    for (size_t slot = 1; slot <= count && query.options.columns.empty(); ++slot)
      slots_.push_back(fmt::format("slot{}", slot));
    for (size_t column = 0; column < values.size() && count > 0; ++column)
      locate(column, slots_, file.path);
  }

 private:
  void take_apart(std::string_view line) override {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const std::string_view word = take_word(line);
      size_t count = 0;
      if (word.empty())
        refuse_slot(slot, "the line ends before it; list only the file's slots in data.columns");
      if (!is_digits(word) || std::from_chars(word.begin(), word.end(), count).ec != std::errc())
        refuse_slot(slot, fmt::format("{} is not a count of values; correct it", quote(word)));
      const std::optional<size_t> column = want(slots_[slot]);
      for (size_t i = 0; i < count; ++i) {
        const std::string_view value = take_word(line);
        if (value.empty())
          refuse_slot(slot,
                      fmt::format("the line ends after {} of its {} values; correct it", i, count));
        if (column) give(*column, Cell::of_text(value));
      }
    }
    if (slots_.empty())
      refuse(0, "this is not a count followed by so many values; check data.format");
    if (!line.empty())
      refuse_slot(slots_.size() - 1, "more follows the last slot; list all slots in data.columns");
  }

  [[noreturn]] void refuse_slot(size_t slot, std::string_view problem) const {
    throw bad_row(fmt::format("slot {} ({})", slot + 1, printable(slots_[slot])), problem);
  }

  std::vector<std::string> slots_;
};

// What the words of some lines look like.
struct Census {
  void add(std::string_view line, const Query& query) {
    size_t number = 0;
    for (std::string_view word; !(word = take_word(line)).empty() && !word.starts_with('#');
         ++number) {
      const auto colons = static_cast<size_t>(std::ranges::count(word, ':'));
      if (colons == 0) {
        ++(number == 0 && read_number(word, Decimal::kPoint) ? labels : others);
        continue;
      }
      const std::string_view left = word.substr(0, word.find(':'));
      const std::string_view right = word.substr(word.rfind(':') + 1);
      ++pairs;
      triples += colons == 2 ? 1 : 0;
      numeric += (is_digits(left) || left == "qid") && parse_number(right) ? 1 : 0;
      left_wanted += query.find(left) ? 1 : 0;
      right_wanted += query.find(right) ? 1 : 0;
      left_size += is_digits(left) ? left.size() : 0;
      right_size += right.size();
    }
  }

  size_t labels = 0;
  size_t others = 0;
  size_t pairs = 0;
  size_t triples = 0;
  size_t numeric = 0;
  size_t left_wanted = 0;
  size_t right_wanted = 0;
  size_t left_size = 0;
  size_t right_size = 0;
};

}  // namespace

std::optional<Format> slot_format_of(const std::vector<std::string>& lines, const Query& query) {
  const std::vector<std::string>& columns = query.options.columns;
  Census words;
  size_t multislots = 0;
  for (const std::string& line : lines) {
    words.add(line, query);
    const size_t slots = count_slots(line).value_or(0);
    const bool fits =
        columns.empty() ? slots > 1 && slots == count_slots(lines[0])
                        : slots == columns.size() || slots + query.labels.size() == columns.size();
    const auto width = static_cast<size_t>(std::ranges::count(line, ' ')) + 1;
    multislots +=
        fits && slots > 0 && width > columns.size() && line.find('\t') == std::string::npos ? 1 : 0;
  }
  if (2 * multislots > lines.size()) return Format::kMultiSlot;
  if (!columns.empty() || words.pairs <= 4 * words.others) return std::nullopt;
  const bool is_numeric = 10 * words.numeric >= 9 * words.pairs;
  if (is_numeric && 2 * words.triples > words.pairs) return Format::kLibffm;
  if (is_numeric && (words.labels > 0 || query.find("features"))) return Format::kLibsvm;
  if (words.left_wanted != words.right_wanted)
    return words.left_wanted > words.right_wanted ? Format::kSlotValue : Format::kValueSlot;
  return words.left_size > words.right_size ? Format::kValueSlot : Format::kSlotValue;
}

std::unique_ptr<KeyedTable> open_slots(const Opening& opening,
                                       std::unique_ptr<RecordScanner> records, Format format) {
  if (format == Format::kMultiSlot)
    return std::make_unique<MultiSlotTable>(opening, std::move(records));
  if (format == Format::kLibsvm || format == Format::kLibffm)
    return std::make_unique<LibsvmTable>(opening, std::move(records), format == Format::kLibffm);
  return std::make_unique<PairTable>(opening, std::move(records), format == Format::kSlotValue);
}

}  // namespace flotilla::input
