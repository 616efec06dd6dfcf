#include "input/outline.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace flotilla::input {
namespace {

struct Line {
  uint64_t number;
  std::vector<std::string> cells;
};

std::vector<Line> first_lines(RecordScanner& records, const Options& options, char separator) {
  constexpr size_t kLines = 100;
  std::vector<Line> lines;
  CellSplitter splitter(options.quotes.value_or(true));
  if (options.quotes.value_or(true)) records.heed_quotes({separator});
  records.look_ahead([&](std::string_view record) {
    splitter.split(record, separator);
    lines.push_back({records.place().line, {splitter.cells().begin(), splitter.cells().end()}});
    return lines.size() < kLines;
  });
  return lines;
}

// How many lines have the commonest width, and that width.
std::pair<size_t, size_t> usual_width(const std::vector<Line>& lines) {
  std::map<size_t, size_t> counts;
  std::pair<size_t, size_t> best;
  for (const Line& line : lines)
    best = std::max(best, std::pair(++counts[line.cells.size()], line.cells.size()));
  return best;
}

bool reads_as_number(const std::string& text) {
  return read_number(text, Decimal::kLikelyComma).has_value();
}

// Its cells are distinct words that do not come again, or one is a word above numbers.
bool starts_with_header(std::span<const Line> lines) {
  const std::vector<std::string>& first = lines[0].cells;
  bool is_all_words = true;
  bool is_numbered = true;  // As pandas names columns.
  size_t numbered = 0;
  for (size_t column = 0; column < first.size(); ++column) {
    size_t numbers = 0;
    size_t repeats = 0;
    for (const Line& line : lines.subspan(1)) {
      numbers += reads_as_number(line.cells[column]) ? 1 : 0;
      repeats += line.cells[column] == first[column] && !first[column].empty() ? 1 : 0;
    }
    const bool is_word = !reads_as_number(first[column]) && repeats == 0;
    if (is_word && first[column].size() > 4 && first[column].size() != 8 && numbers >= 20 &&
        numbers + 1 == lines.size())
      return true;
    is_all_words &= is_word;
    const bool counts_on = first[column] == std::to_string(numbered);
    numbered += counts_on ? 1 : 0;
    is_numbered &= counts_on || is_word;
  }
  return is_all_words || (is_numbered && numbered > 2);
}

}  // namespace

Outline outline_delimited(RecordScanner& records, const Options& options) {
  Outline outline;
  std::vector<Line> lines;
  std::tuple<bool, size_t, size_t> best;
  // A comma may be a decimal mark, and a space is often part of a cell.
  for (const char separator :
       options.separator.value_or(options.format == Format::kTsv ? "\t" : "\t;,|\x01 ")) {
    std::vector<Line> own = first_lines(records, options, separator);
    const auto [count, width] = usual_width(own);
    const std::tuple score{width > 1 && 2 * count > own.size(), separator == ' ' ? 0 : count,
                           separator == ',' ? 0 : width};
    if (!lines.empty() && score <= best) continue;
    best = score;
    lines = std::move(own);
    outline.separator = separator;
  }
  const size_t width = usual_width(lines).second;
  std::erase_if(lines, [&](const Line& line) {
    const auto filled = static_cast<size_t>(
        std::ranges::count_if(line.cells, [](const std::string& cell) { return !cell.empty(); }));
    return line.cells.size() != width ||
           (filled <= std::min<size_t>(2, width / 3) && !reads_as_number(line.cells[0]));
  });
  if (lines.empty()) return outline;
  outline.names = lines[0].cells;
  outline.titles = lines[0].number - 1;
  outline.has_header = starts_with_header(lines);
  return outline;
}

}  // namespace flotilla::input
