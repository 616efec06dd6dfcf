// The reader of delimited text. It finds a file's header, separator and decimal mark in its first
// rows.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "input/formats.h"

namespace flotilla::input {
namespace {

constexpr size_t kMostTitles = 30;
constexpr size_t kRowsSampled = 100;

class CsvTable final : public TextTable {
 public:
  CsvTable(const Opening& opening, std::unique_ptr<RecordScanner> records)
      : TextTable(opening, std::move(records)),
        options_(query.options),
        splitter_(options_.quotes.value_or(true)),
        decimal_(options_.decimal) {
    if (options_.format == Format::kTsv) candidates_ = "\t";
    if (options_.separator) candidates_ = *options_.separator;
    for (size_t column = 0; column < partitions.size(); ++column)
      features_ += query.columns()[column].is_feature && !partitions[column] ? 1 : 0;
    is_labelled_ = std::ranges::any_of(
        query.labels, [&](const std::string& name) { return query.find(name).has_value(); });
    heed_quotes(candidates_.size() == 1 ? candidates_ : ",\t;|\x01");
    const Start start = find_start();
    if (start.width == 0) return;
    separator_ = start.separator;
    heed_quotes({separator_});
    name_columns(start);
    map_columns();
    check_width();
    if (decimal_ == Decimal::kUnknown) find_decimal();
  }

  // Files that were joined end to end repeat their header.
  bool next() override {
    while (scanner->next()) {
      if (!is_blank(scanner->record()) && !repeats_header()) return true;
    }
    return false;
  }

  Row cut() override {
    if (names_.empty())
      throw InputError(
          "{}: no header was found above this row; set data.skip_lines or data.columns", where());
    if (scanner->spans_lines() && !options_.quotes && swallows_rows()) {
      throw BadRow(where() +
                       ": a quote here runs on over lines that look like rows; set data.quotes to "
                       "false if it is plain text, or to true if it is meant",
                   file.path, scanner->place().line, scanner->record());
    }
    const bool well_formed = splitter_.split(scanner->record(), separator_);
    const size_t width = splitter_.cells().size();
    if (!well_formed && width <= names_.size())
      throw bad_row(describe_cell(width - 1),
                    "text follows the closing quote; write a quote inside quotes as \"\"");
    if (width != names_.size())
      throw bad_row(describe_cell(std::min(width, names_.size() - 1)), width_problem(width));
    for (const size_t column : in_path_) splitter_.add(*partitions[column]);
    return {nullptr, splitter_.cells().data(), places_.data(), decimal_};
  }

  std::vector<std::string> names() const override { return names_; }

 private:
  // A record that may be the header, or the first row.
  struct Start {
    char separator = ',';
    size_t named = 0;  // The job's features among its cells.
    bool fits = false;
    size_t width = 0;
    size_t filled = 0;
    uint64_t line = 0;
  };

  void heed_quotes(const std::string& separators) {
    if (options_.quotes.value_or(true)) scanner->heed_quotes(separators);
  }

  std::string describe(size_t column) const override {
    return places_[column] < names_.size() ? describe_cell(places_[column])
                                           : Table::describe(column);
  }

  std::string describe_cell(size_t cell) const {
    return fmt::format("column {} ({})", cell + 1, printable(names_[cell]));
  }

  std::string width_problem(size_t width) const {
    return fmt::format("the row has {}, but {} has {}; {}", counted(width, "cell"),
                       header_.empty() ? "data.columns" : "the header", names_.size(),
                       width < names_.size() ? "add the missing ones"
                                             : "put quotes around a cell that holds the separator");
  }

  // Whether the record's first two lines each have the separators of a whole row.
  bool swallows_rows() const {
    const std::string_view record = scanner->record();
    const size_t end = record.find('\n');
    if (end == std::string_view::npos || names_.size() < 2) return false;
    const auto is_whole = [&](std::string_view text) {
      text = text.substr(0, text.find('\n'));
      return static_cast<size_t>(std::count(text.begin(), text.end(), separator_)) + 1 ==
             names_.size();
    };
    return is_whole(record) && is_whole(record.substr(end + 1));
  }

  // Spreadsheets write an empty row as separators alone. In a file that is to be scored, that is a
  // row with every feature missing, and it gets its score.
  bool is_blank(std::string_view record) const {
    return std::all_of(record.begin(), record.end(), [&](char c) {
      return c == separator_ ? is_labelled_ : c == ' ' || c == '\t' || c == '\x1A';
    });
  }

  // A header of numbers cannot be told from a row.
  bool repeats_header() {
    const std::string_view record = scanner->record();
    const auto sum = [](std::string_view text) {
      return std::accumulate(text.begin(), text.end(), 0);
    };
    if (record.size() != header_.size() || sum(record) != sum(header_)) return false;
    if (header_.find_first_not_of(std::string("0123456789") + separator_) == std::string::npos)
      return false;
    if (record == header_) return true;
    splitter_.split(record, separator_);
    if (!std::ranges::is_permutation(splitter_.cells(), names_)) return false;
    throw InputError(
        "{}: the header comes again with its columns in another order; keep such parts in files of "
        "their own",
        where());
  }

  bool lacks_labels(size_t width) const {
    return !is_labelled_ && width + query.labels.size() == options_.columns.size();
  }

  // With the separator that makes it most like a header, or else gives it the declared width. A
  // space wins only if it does so and no other does, since cells often hold spaces.
  Start weigh(std::string_view record) {
    Start best;
    std::tuple<size_t, bool, size_t> best_score;
    for (const char candidate : candidates_) {
      if (best.width > 0 && record.find(candidate) == std::string_view::npos) continue;
      splitter_.split(record, candidate);
      Start own{
          .separator = candidate, .width = splitter_.cells().size(), .line = scanner->place().line};
      own.fits = own.width == options_.columns.size() || lacks_labels(own.width);
      std::vector<bool> is_named(partitions.size());
      for (const std::string_view cell : splitter_.cells()) {
        const auto column = query.find(cell);
        if (column && query.columns()[*column].is_feature && !partitions[*column])
          is_named[*column] = true;
        own.filled += cell.empty() ? 0 : 1;
      }
      own.named = static_cast<size_t>(std::count(is_named.begin(), is_named.end(), true));
      const std::tuple score{options_.columns.empty() || is_header(own) ? own.named : 0, own.fits,
                             candidate == ' ' ? 0 : own.width};
      if (best.width == 0 || score > best_score) std::tie(best, best_score) = std::tie(own, score);
    }
    return best;
  }

  bool is_header(const Start& start) const {
    return start.named == features_ && (features_ > 0 || options_.columns.empty());
  }

  // Titles may stand above a header. With none, it is the line that comes nearest.
  Start find_start() {
    Start best;
    size_t seen = 0;
    scanner->look_ahead([&](std::string_view record) {
      const Start own = weigh(record);
      const auto rank = [&](const Start& start) {
        const bool is_plain = start.separator != ' ' && start.width > 1;
        return std::tuple(is_header(start), is_header(start) && is_plain,
                          options_.columns.empty() ? start.named : start.fits, start.filled > 0,
                          start.width > 0);
      };
      if (rank(own) > rank(best)) best = own;
      // A title may name the features too, as words.
      const bool is_sure = is_header(own) ? own.separator != ' ' || own.filled <= partitions.size()
                                          : own.fits && 2 * own.filled > own.width;
      return !is_sure && ++seen < kMostTitles;
    });
    // A file that starts with a line over the limit.
    if (best.width == 0) scanner->next_filled();
    return best;
  }

  void name_columns(const Start& start) {
    if (!is_header(start) && !options_.columns.empty()) {
      names_ = options_.columns;
      if (lacks_labels(start.width))
        std::erase_if(names_, [&](const std::string& name) {
          return find_name(query.labels, name).has_value();
        });
      return;
    }
    while (scanner->next() && scanner->place().line < start.line) {
    }
    if (start.filled == 0) return;
    header_ = scanner->record();
    splitter_.split(header_, separator_);
    names_.assign(splitter_.cells().begin(), splitter_.cells().end());
  }

  void map_columns() {
    if (names_.empty()) return;
    std::vector<size_t> counts(partitions.size());
    places_.resize(partitions.size());
    for (size_t cell = 0; cell < names_.size(); ++cell) {
      const auto column = query.find(names_[cell]);
      if (column && ++counts[*column] == 1) places_[*column] = static_cast<uint32_t>(cell);
    }
    const bool names_any = std::ranges::any_of(counts, [](size_t count) { return count > 0; });
    for (size_t column = 0; column < counts.size(); ++column) {
      if (counts[column] == 1) continue;
      locate(
          column, names_, header_.empty() ? file.path + ": data.columns" : where() + ": the header",
          names_any
              ? ""
              : fmt::format("; the line reads {}. If the file has no header, list its columns in "
                            "data.columns; if its cells were not told apart, set data.separator or "
                            "data.format",
                            quote(header_)));
      places_[column] = static_cast<uint32_t>(names_.size() + in_path_.size());
      in_path_.push_back(column);
    }
  }

  // If the first rows agree with each other and not with the names, it is the names that are wrong.
  void check_width() {
    size_t rows = 0;
    size_t width = 0;
    std::string first;
    scanner->look_ahead([&](std::string_view record) {
      if (is_blank(record)) return true;
      splitter_.split(record, separator_);
      if (rows++ == 0) std::tie(width, first) = std::pair(splitter_.cells().size(), where());
      if (splitter_.cells().size() != width) width = names_.size();
      return width != names_.size() && rows < kRowsSampled;
    });
    if (rows < 2 || width == names_.size() || names_.empty()) return;
    throw InputError(
        "{}: the rows from here on have {}, but {} has {}; give it a name for each cell{}", first,
        counted(width, "cell"), header_.empty() ? "data.columns" : "the header", names_.size(),
        width == 1 ? ", or set data.separator or data.format" : "");
  }

  // Where the first rows show both marks, each cell must speak for itself.
  void find_decimal() {
    size_t rows = 0;
    bool has_point = false;
    bool has_comma = false;
    std::string doubt;
    scanner->look_ahead([&](std::string_view record) {
      const auto has = [&](char mark) { return record.find(mark) != std::string_view::npos; };
      const bool may_show =
          (!has_point && has('.')) || (!has_comma && has(separator_ == ',' ? '"' : ','));
      if (!may_show || !splitter_.split(record, separator_) ||
          splitter_.cells().size() != names_.size())
        return ++rows < kRowsSampled;
      for (size_t column = 0; column < places_.size(); ++column) {
        if (!query.columns()[column].is_number || places_[column] >= names_.size()) continue;
        const std::string_view cell = splitter_.cells()[places_[column]];
        const Decimal own = decimal_in(cell);
        has_point |= own == Decimal::kPoint;
        has_comma |= own == Decimal::kComma;
        if (separator_ == ';' && doubt.empty() &&
            read_number(cell, Decimal::kPoint) != read_number(cell, Decimal::kComma))
          doubt = fmt::format("{}: {}", where(), quote(cell));
      }
      return ++rows < kRowsSampled;
    });
    if (has_point != has_comma) decimal_ = has_point ? Decimal::kPoint : Decimal::kComma;
    if (has_point || has_comma || separator_ != ';') return;
    decimal_ = Decimal::kLikelyComma;
    if (!doubt.empty() && !query.is_surveyed.exchange(true))
      log::warning(
          "{} is read as a fraction; if its mark stands between thousands, set data.decimal",
          doubt);
  }

  const Options& options_;
  CellSplitter splitter_;
  Decimal decimal_;
  std::string candidates_ = ",\t;|\x01 ";
  size_t features_ = 0;
  bool is_labelled_ = false;
  char separator_ = ',';
  std::string header_;  // Empty if there is none.
  std::vector<std::string> names_;
  std::vector<uint32_t> places_;  // Of each wanted column among the cells.
  std::vector<size_t> in_path_;   // The wanted columns that follow those of the file.
};

}  // namespace

std::unique_ptr<Table> open_delimited(const Opening& opening,
                                      std::unique_ptr<RecordScanner> records) {
  return std::make_unique<CsvTable>(opening, std::move(records));
}

}  // namespace flotilla::input
