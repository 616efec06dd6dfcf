// The one interface behind which every format is read: a file as rows of cells.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "input/cell.h"
#include "input/stream.h"

namespace flotilla::input {

// One row cannot be read, but those after it can.
class BadRow : public InputError {
 public:
  BadRow(std::string message, std::string path, uint64_t number, std::string_view row)
      : InputError("{}", message),
        file(std::move(path)),
        line(number),
        text(row.substr(0, kMostTextBytes)) {}

  static constexpr size_t kMostTextBytes = 16 << 10;

  std::string file;
  uint64_t line;  // In a binary file, the row's number.
  std::string text;
};

// The columns that are wanted of some files.
class Query {
 public:
  struct Column {
    std::string name;
    std::string key;          // The option that names it.
    bool is_feature = false;  // Every file must have it, labelled or not.
    bool is_number = false;
  };

  // `labels` are the columns that a file may lack unless they are wanted.
  Query(Options reading, std::vector<std::string> label_names, size_t most_in_list)
      : options(std::move(reading)), labels(std::move(label_names)), most_items(most_in_list) {}

  // Returns its number, which it keeps if it is wanted already.
  size_t add(const Column& column);
  const std::vector<Column>& columns() const { return columns_; }
  // In any letter case.
  std::optional<size_t> find(std::string_view name) const;

  const Options options;
  const std::vector<std::string> labels;
  const size_t most_items;
  mutable std::atomic<bool> is_surveyed = false;  // Doubts are raised about one file only.

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return hash_text(text); }
  };

  std::vector<Column> columns_;
  std::unordered_map<std::string, size_t, Hash, std::equal_to<>> numbers_;
};

// The cells of the wanted columns, by their numbers. Delimited text makes none until it is asked.
struct Row {
  Cell operator[](size_t column) const {
    return cells != nullptr ? cells[column] : Cell::of_text(texts[places[column]]);
  }

  const Cell* cells = nullptr;
  const std::string_view* texts = nullptr;
  const uint32_t* places = nullptr;
  Decimal decimal = Decimal::kUnknown;
};

// Where in a file reading can go on.
struct Place {
  uint64_t offset = 0;
  uint64_t line = 0;
};

// What a table is opened for. All of it must outlive the table.
struct Opening {
  const FileInfo& file;
  const Query& query;
  const Patience& patience;
};

// The rows of one file, in order. Moving over a row costs far less than cutting it.
class Table {
 public:
  explicit Table(const Opening& opening);
  virtual ~Table() = default;

  // Moves to the next row. False at the end.
  virtual bool next() = 0;
  // The current row, which lasts until the next call. Throws BadRow.
  virtual Row cut() = 0;

  virtual Access access() const = 0;
  // Of the current row, if it is one at which reading may well go on.
  virtual std::optional<Place> place() const = 0;
  // `next` then moves to that row. It reads no further ahead than the offset `until`, at first.
  virtual void seek(Place place, uint64_t until) = 0;

  // The columns that the file has, as far as its start shows.
  virtual std::vector<std::string> names() const = 0;
  Format format = Format::kAuto;

  // The current row, with what is wrong in one of the wanted columns.
  BadRow bad_cell(size_t column, std::string_view problem) const {
    return bad_row(describe(column), problem);
  }

 protected:
  virtual BadRow bad_row(const std::string& column, std::string_view problem) const = 0;
  virtual std::string describe(size_t column) const;
  // A wanted column's place among the file's. Unset if it is not there but is in the file's path.
  // `where` starts the message of the InputError that it throws otherwise, and `advice` ends it.
  std::optional<size_t> locate(size_t column, const std::vector<std::string>& own,
                               const std::string& where, const std::string& advice = "") const;

  const FileInfo& file;
  const Query& query;
  const Patience& patience;
  // For each wanted column, its value from a folder such as day=7, if there is one.
  std::vector<std::optional<std::string>> partitions;
};

std::unique_ptr<Table> open_table(const Opening& opening);

// The columns in a path such as logs/day=7/part-0, with their values.
std::vector<std::pair<std::string, std::string>> partitions_in(const std::string& path);

}  // namespace flotilla::input
