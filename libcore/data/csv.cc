// The reader of delimited text: it finds a file's separator and columns from its first row.
#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "data/features.h"
#include "data/records.h"

namespace flotilla::data {
namespace {

class CsvReader final : public Reader {
 public:
  CsvReader(const Path& path, const DataOptions& options, Labels labels)
      : options_(options),
        labels_(labels),
        scanner_(path, options.comment.value_or(""), options.quotes.value_or(true)),
        splitter_(options.quotes.value_or(true)) {
    if (options.format == DataOptions::Format::kTsv) candidates_ = "\t";
    if (options.separator) candidates_ = *options.separator;
    if (candidates_.size() == 1) scanner_.set_separator(candidates_[0]);
    if (!next()) return;
    separator_ = choose_separator();
    scanner_.set_separator(separator_);
    splitter_.split(scanner_.record(), separator_);
    name_columns();
    map_columns();
  }

  bool next() override {
    if (std::exchange(first_row_waits_, false)) return true;
    while (scanner_.next()) {
      if (!is_blank(scanner_.record())) return true;
    }
    return false;
  }

  void parse(Examples& out) override {
    if (scanner_.spans_lines() && !options_.quotes && swallows_rows()) {
      throw BadRow(
          "{}:{}: a quote here runs on over lines that look like rows; set data.quotes to false if "
          "it is plain text, or to true if it is meant",
          scanner_.path().string(), scanner_.mark().line);
    }
    const bool well_formed = splitter_.split(scanner_.record(), separator_);
    const std::span<const std::string_view> cells = splitter_.cells();
    if (!well_formed && cells.size() <= names_.size()) {
      refuse(cells.size() - 1,
             "text follows the closing quote; write a quote inside quotes as \"\"");
    }
    if (cells.size() != names_.size()) {
      refuse(std::min(cells.size(), names_.size() - 1),
             fmt::format("the row has {}, but {} has {}; {}", counted(cells.size(), "cell"),
                         has_header_ ? "the header" : "data.columns", names_.size(),
                         cells.size() < names_.size()
                             ? "add the missing ones"
                             : "put quotes around a cell that holds the separator"));
    }
    if (const auto problem = append_example(options_, columns_, cells, out)) {
      refuse(problem->cell, problem->problem);
    }
  }

  std::string_view sparse_text(size_t column) const override {
    return splitter_.cells()[columns_.sparse[column]];
  }

  Mark mark() const override { return scanner_.mark(); }

  void seek(Mark mark, uint64_t until) override {
    first_row_waits_ = false;
    scanner_.seek(mark, until);
  }

 private:
  [[noreturn]] void refuse(size_t cell, std::string_view problem) const {
    throw BadRow("{}:{}: column {} ({}): {}", scanner_.path().string(), scanner_.mark().line,
                 cell + 1, printable(names_[cell]), problem);
  }

  // Whether the record's first two lines each have the separators of a whole row.
  bool swallows_rows() const {
    const std::string_view record = scanner_.record();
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
    const bool separators_count = labels_ == Labels::kIgnored;
    return std::all_of(record.begin(), record.end(), [&](char c) {
      if (c == separator_ ||
          (separator_ == '\0' && c != ' ' && candidates_.find(c) != std::string::npos)) {
        return !separators_count;
      }
      return c == ' ' || c == '\t';
    });
  }

  // How many of the job's features are named among the cells.
  size_t features_named() const {
    const std::vector<std::string> cells(splitter_.cells().begin(), splitter_.cells().end());
    const auto is_named = [&](const std::string& name) { return find_name(cells, name); };
    return static_cast<size_t>(
        std::count_if(options_.dense.begin(), options_.dense.end(), is_named) +
        std::count_if(options_.sparse.begin(), options_.sparse.end(), is_named));
  }

  // The one that makes the first row most like a header, or else gives it the declared width. A
  // space wins only if it does so and no other does, since cells often hold spaces.
  char choose_separator() {
    char best = candidates_[0];
    std::tuple<size_t, bool, size_t> best_score;
    for (const char candidate : candidates_) {
      splitter_.split(scanner_.record(), candidate);
      const size_t width = splitter_.cells().size();
      const size_t named = features_named();
      const bool fits = width == options_.columns.size() || lacks_label(width);
      const std::tuple score{options_.columns.empty() || is_header(named) ? named : 0, fits,
                             candidate == ' ' ? 0 : width};
      if (score > best_score) std::tie(best, best_score) = std::tie(candidate, score);
    }
    return best;
  }

  bool is_header(size_t named) const {
    return named == options_.dense.size() + options_.sparse.size();
  }

  bool lacks_label(size_t width) const {
    return labels_ == Labels::kIgnored && width + 1 == options_.columns.size();
  }

  void name_columns() {
    const std::span<const std::string_view> cells = splitter_.cells();
    has_header_ = options_.columns.empty() || is_header(features_named());
    if (has_header_) {
      names_.assign(cells.begin(), cells.end());
      return;
    }
    first_row_waits_ = true;
    names_ = options_.columns;
    if (lacks_label(cells.size())) {
      std::erase_if(names_, [&](const std::string& name) {
        return equal_ignoring_case(name, options_.label.column);
      });
    }
  }

  void map_columns() {
    std::multimap<std::string, size_t> cells;
    for (size_t i = 0; i < names_.size(); ++i) cells.emplace(lowercase(names_[i]), i);
    const auto find = [&](const std::string& name, const char* key) {
      const auto [first, end] = cells.equal_range(lowercase(name));
      if (first == end) refuse_header(name, key);
      if (std::next(first) != end) {
        throw InputError("{}:{}: the header has two columns called {}; rename one",
                         scanner_.path().string(), scanner_.mark().line, quote(name));
      }
      return first->second;
    };
    if (labels_ == Labels::kRequired) columns_.label = find(options_.label.column, "data.label");
    for (const auto& name : options_.dense) columns_.dense.push_back(find(name, "data.dense"));
    for (const auto& name : options_.sparse) columns_.sparse.push_back(find(name, "data.sparse"));
    if (options_.id) columns_.id = find(*options_.id, "data.id");
    if (options_.content) columns_.content = find(*options_.content, "data.content");
  }

  [[noreturn]] void refuse_header(const std::string& name, const char* key) const {
    const bool names_any = features_named() > 0 || find_name(names_, options_.label.column);
    throw InputError("{}:{}: the header has no column {}, which {} names{}",
                     scanner_.path().string(), scanner_.mark().line, quote(name), key,
                     names_any ? suggest(name, names_)
                               : fmt::format("; the line reads {}. If the file has no header, list "
                                             "its columns in data.columns; if lines come before "
                                             "it, remove them or set data.comment; if its cells "
                                             "were not told apart, set data.separator",
                                             quote(scanner_.record())));
  }

  const DataOptions& options_;
  const Labels labels_;
  RecordScanner scanner_;
  CellSplitter splitter_;
  std::string candidates_ = ",\t;| ";
  char separator_ = '\0';
  std::vector<std::string> names_;
  ColumnMap columns_;
  bool has_header_ = false;
  bool first_row_waits_ = false;
};

}  // namespace

std::unique_ptr<Reader> open_reader(const Path& path, const DataOptions& options, Labels labels) {
  return std::make_unique<CsvReader>(path, options, labels);
}

}  // namespace flotilla::data
