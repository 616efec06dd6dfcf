#include "draft/profile.h"

#include <algorithm>

#include "base/text.h"
#include "data/values.h"

namespace flotilla::draft {
namespace {

constexpr uint64_t kMostRows = 5'000'000;
constexpr uint64_t kSampledRows = 100'000;
constexpr uint64_t kSampledCells = 4'000'000;
constexpr size_t kMostValueBytes = 256;

// Empty unless the text looks like a list: with bars, as Python prints one, or as a run of ids.
std::string separator_in(std::string_view text) {
  if (text.find('|') != std::string_view::npos) return "|";
  if (text.starts_with('[') && text.ends_with(']')) return ",";
  const auto is_id = [](const std::string& word) {
    return word.find_first_of("0123456789") != std::string::npos &&
           word.find_first_of(".:/, ") == std::string::npos;
  };
  for (const char mark : {' ', ','}) {
    if (std::ranges::count(text, mark) >= 2 && std::ranges::all_of(split(text, mark), is_id))
      return mark == ' ' ? "space" : ",";
  }
  return "";
}

// A question mark is how many old data sets write that there is no value.
void add_value(const data::Datum& datum, Profile& profile) {
  std::string room;
  const std::string_view text = datum.category(room);
  if (text.empty()) return;
  const std::string key(text.substr(0, kMostValueBytes));
  if (profile.counts.size() < kSampledRows || profile.counts.contains(key)) ++profile.counts[key];
  if (text == "?") return;
  ++profile.values;
  profile.heaviest = std::max<double>(profile.heaviest, std::abs(datum.cell.weight));
  const std::optional<std::string>& format = datum.options.time_format;
  profile.dates += data::read_iso_time(text) || (format && data::read_time(text, *format)) ? 1 : 0;
  const std::optional<double> number =
      input::read_number(text, datum.cell.is_text() ? datum.decimal : input::Decimal::kPoint);
  if (!number) {
    ++profile.separators[separator_in(text)];
    if (profile.words.size() < Profile::kMostWords) profile.words.insert(key);
    return;
  }
  ++profile.numbers;
  profile.fractions += *number != std::floor(*number) ? 1 : 0;
  profile.least = std::min(profile.least, *number);
  profile.most = std::max(profile.most, *number);
}

// Returns the cell's number of values.
size_t add_cell(const data::Datum& datum, Profile& profile) {
  const uint64_t before = profile.values;
  const size_t size = datum.cell.is_list() ? datum.cell.size : 1;
  profile.has_lists |= datum.cell.is_list();
  if (!datum.cell.is_list()) add_value(datum, profile);
  for (size_t i = 0; datum.cell.is_list() && datum.cell.as.items != nullptr && i < size; ++i)
    add_value(datum.with(datum.cell.items()[i]), profile);
  if (profile.values == before) return 0;
  ++profile.filled;
  profile.shortest_list = std::min(profile.shortest_list, size);
  profile.longest_list = std::max(profile.longest_list, size);
  return size;
}

}  // namespace

// The sample is spread evenly, since logs are often sorted.
Survey survey(const std::vector<input::FileInfo>& files, const data::DataOptions& options,
              const std::vector<std::string>& names, const std::vector<std::string>& labels,
              const input::Patience& patience) {
  const data::Feature plain;
  input::Query query(options, labels, 1 << 20);
  Survey found;
  for (const std::string& name : names) {
    query.add({name, files[0].path, true, true});
    found.columns.push_back({name});
  }
  const auto for_rows = [&](const auto& visit) {
    uint64_t row = 0;
    for (size_t file = 0; file < files.size() && row < kMostRows; ++file) {
      for (const auto table = input::open_table({files[file], query, patience});
           row < kMostRows && table->next(); ++row)
        visit(*table, row);
    }
    return row;
  };
  found.rows = for_rows([](input::Table& /*table*/, uint64_t /*row*/) {});
  found.has_more_rows = found.rows == kMostRows;
  uint64_t cells = 0;
  for_rows([&](input::Table& table, uint64_t row) {
    if (found.sampled_rows * found.rows > row * kSampledRows ||
        cells * found.rows > row * kSampledCells)
      return;
    ++found.sampled_rows;
    try {
      const input::Row cut = table.cut();
      size_t items = 0;
      for (size_t column = 0; column < names.size(); ++column)
        items +=
            add_cell({cut[column], column, cut.decimal, options, plain}, found.columns[column]);
      found.most_items = std::max(found.most_items, items);
      cells += std::max(items, names.size());
    } catch (const input::BadRow& bad) {
      if (found.bad_rows++ == 0) found.first_bad_row = bad.what();
    }
  });
  return found;
}

}  // namespace flotilla::draft
