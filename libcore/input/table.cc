#include "input/table.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace flotilla::input {
namespace {

// Hive writes a character such as ':' as %3A.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const bool is_escape =
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], text.data() + i + 3, byte, 16).ptr == text.data() + i + 3;
    plain += is_escape ? static_cast<char>(byte) : text[i];
    i += is_escape ? 2 : 0;
  }
  return plain == "__HIVE_DEFAULT_PARTITION__" ? "" : plain;
}

}  // namespace

size_t Query::add(const Column& column) {
  const size_t number = find(column.name).value_or(columns_.size());
  if (number == columns_.size()) columns_.push_back(column);
  columns_[number].is_feature |= column.is_feature;
  columns_[number].is_number |= column.is_number;
  numbers_[column.name] = numbers_[lowercase(column.name)] = number;
  return number;
}

std::optional<size_t> Query::find(std::string_view name) const {
  auto found = numbers_.find(name);
  if (found == numbers_.end() &&
      std::ranges::any_of(name, [](char c) { return c >= 'A' && c <= 'Z'; }))
    found = numbers_.find(lowercase(name));
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

Table::Table(const Opening& opening)
    : file(opening.file),
      query(opening.query),
      patience(opening.patience),
      partitions(query.columns().size()) {
  for (auto& [name, value] : partitions_in(file.path)) {
    if (const auto column = query.find(name)) partitions[*column] = std::move(value);
  }
}

std::string Table::describe(size_t column) const {
  return "column " + quote(query.columns()[column].name);
}

std::optional<size_t> Table::locate(size_t column, const std::vector<std::string>& own,
                                    const std::string& where, const std::string& advice) const {
  const Query::Column& wanted = query.columns()[column];
  const auto is_it = [&](const std::string& name) {
    return equal_ignoring_case(name, wanted.name);
  };
  const auto found = std::ranges::find_if(own, is_it);
  if (found == own.end()) {
    if (partitions[column]) return std::nullopt;
    throw InputError("{} has no column {}, which {} names{}", where, quote(wanted.name), wanted.key,
                     advice.empty() ? suggest(wanted.name, own) : advice);
  }
  if (std::any_of(found + 1, own.end(), is_it))
    throw InputError("{} has two columns called {}; rename one", where, quote(wanted.name));
  return found - own.begin();
}

std::vector<std::pair<std::string, std::string>> partitions_in(const std::string& path) {
  std::vector<std::pair<std::string, std::string>> found;
  if (path.find('=') == std::string::npos) return found;
  for (const std::string& folder :
       split(std::string_view(path).substr(0, path.rfind('/') + 1), '/')) {
    const size_t equals = folder.find('=');
    if (equals > 0 && equals != std::string::npos)
      found.emplace_back(unescaped(folder.substr(0, equals)), unescaped(folder.substr(equals + 1)));
  }
  return found;
}

}  // namespace flotilla::input
