// Parquet and NumPy's arrays, through the readers of data.
#include <cfloat>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "input/table.h"
#include "vectors/lines.h"
#include "vectors/readers.h"

namespace flotilla::vectors {
namespace {

using input::Cell;

constexpr size_t kMostValues = 1 << 16;

// A file with the named columns open.
class Columns {
 public:
  Columns(const input::FileInfo& file, const std::vector<std::string>& names,
          const input::Patience& patience)
      : query_({}, {}, kMostValues) {
    for (const std::string& name : names) query_.add({name, "`vectors`"});
    table_ = input::open_table({file, query_, patience});
  }

  input::Table* operator->() const { return table_.get(); }

  // Of the columns from `first` on, lists and lone numbers alike.
  void read_vector(const input::Row& row, size_t first, size_t width,
                   std::vector<float>& out) const {
    out.clear();
    for (size_t column = first; column < query_.columns().size(); ++column) {
      const Cell whole = row[column];
      if (whole.is_list() && whole.size > kMostValues)
        refuse(column, wrong_width(whole.size, width));
      for (const Cell& cell : whole.is_list() ? whole.items() : std::span(&whole, 1)) {
        const double number = cell.number().value_or(NAN);
        if (!(std::abs(number) <= FLT_MAX))
          refuse(column, "a value is missing, or is not a finite number");
        out.push_back(static_cast<float>(number));
      }
    }
    if (out.size() != width) refuse(first, wrong_width(out.size(), width));
  }

  [[noreturn]] void refuse(size_t column, std::string_view problem) const {
    throw InputError("{}", table_->bad_cell(column, problem).what());
  }

 private:
  input::Query query_;
  std::unique_ptr<input::Table> table_;
};

std::optional<std::string> first_of(const std::vector<std::string>& names,
                                    const std::vector<std::string>& wanted) {
  for (const std::string& name : wanted) {
    if (const auto place = input::find_name(names, name)) return names[*place];
  }
  return std::nullopt;
}

// The keys of an array's rows: lines of text, another array, or else the rows' numbers.
class RowKeys {
 public:
  RowKeys(const std::string& path, const input::Patience& patience) {
    if (path.empty()) return;
    file_ = input::find_files({path}, "`vector_keys`", {}, patience)[0];
    if (path.ends_with(".npy")) {
      array_.emplace(file_, std::vector<std::string>{"values"}, patience);
    } else {
      lines_.emplace(file_, patience);
    }
  }

  std::optional<std::string_view> next() {
    if (lines_) return lines_->next();
    if (!array_) return room_ = std::to_string(number_++);
    if (!(*array_)->next()) return std::nullopt;
    const Cell keys = (*array_)->cut()[0];
    if (keys.size != 1) array_->refuse(0, "a row must be one key");
    return input::text_of(keys.items()[0], room_);
  }

 private:
  input::FileInfo file_;
  std::optional<Lines> lines_;
  std::optional<Columns> array_;
  std::string room_;
  uint64_t number_ = 0;
};

}  // namespace

void read_parquet(const Reading& reading) {
  std::vector<std::string> names = Columns(reading.file, {}, reading.patience)->names();
  const std::vector<std::string> keys{"hashed_id", reading.keying.feature.name, "key", "id", "word",
                                      "token",     "__index_level_0__"};
  if (names.size() < 2)
    throw InputError("{} needs a column of keys, and one of vectors", reading.file.path);
  const std::string key = first_of(names, keys).value_or(names[0]);
  // A dump has both, and its keys hold for a column that is hashed in another way too.
  const bool has_both = key == keys[0] && input::find_name(names, "key");
  std::erase_if(
      names, [&](const std::string& each) { return each == key || input::find_name(keys, each); });
  if (const auto list = first_of(names, {"vector", "embedding"})) names = {*list};
  if (names.empty()) throw InputError("{} has no column of vectors", reading.file.path);
  if (has_both) names.insert(names.begin(), "key");
  names.insert(names.begin(), key);
  const Columns table(reading.file, names, reading.patience);
  std::vector<float> vector;
  std::string room;
  while (table->next()) {
    const input::Row row = table->cut();
    if (row[0].is_list()) table.refuse(0, "this is to be the key; name that column `key`");
    table.read_vector(row, has_both ? 2 : 1, reading.width, vector);
    std::string text(has_both && !row[1].is_list() ? input::text_of(row[1], room) : "");
    if (text.empty() || text.starts_with(kIdPrefix))
      text = fmt::format("{}{}", key == keys[0] ? kIdPrefix : "", input::text_of(row[0], room));
    if (const auto id = reading.keying.id_of(text)) reading.visit(*id, vector);
  }
}

void read_npy(const Reading& reading, const std::string& keys) {
  const Path beside = keys_beside(reading.file.path);
  std::error_code ignored;
  const std::string path = keys.empty() && exists(beside, ignored) ? beside.string() : keys;
  if (path.empty())
    log::warning("{} has no `vector_keys`, so the numbers of its rows are taken for its keys",
                 reading.file.path);
  RowKeys row_keys(path, reading.patience);
  const Columns array(reading.file, {"values"}, reading.patience);
  const auto refuse = [&](const char* how) {
    throw InputError("{} has {} keys than {} has rows; give it one for each", path, how,
                     reading.file.path);
  };
  std::vector<float> vector;
  while (array->next()) {
    array.read_vector(array->cut(), 0, reading.width, vector);
    const std::optional<std::string_view> key = row_keys.next();
    if (!key) refuse("fewer");
    if (const auto id = reading.keying.id_of(trim(key.value_or("")))) reading.visit(*id, vector);
  }
  while (const auto key = path.empty() ? std::nullopt : row_keys.next()) {
    if (!trim(*key).empty()) refuse("more");
  }
}

}  // namespace flotilla::vectors
