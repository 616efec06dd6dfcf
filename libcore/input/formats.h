// The reader of each format, among which `open_table` chooses.
#pragma once

#include <set>

#include "input/records.h"

namespace flotilla::input {

// A format with a row on each line.
class TextTable : public Table {
 public:
  TextTable(const Opening& opening, std::unique_ptr<RecordScanner> records)
      : Table(opening), scanner(std::move(records)) {}

  Access access() const override { return scanner->access(); }
  std::optional<Place> place() const override {
    return access() == Access::kSequential ? std::nullopt : std::optional(scanner->place());
  }
  void seek(Place place, uint64_t until) override { scanner->seek(place, until); }

 protected:
  std::string where() const { return fmt::format("{}:{}", file.path, scanner->place().line); }
  BadRow bad_row(const std::string& column, std::string_view problem) const override {
    return {fmt::format("{}: {}: {}", where(), column, problem), file.path, scanner->place().line,
            scanner->record()};
  }

  const std::unique_ptr<RecordScanner> scanner;
};

// A format whose rows name their own columns, which may thus be absent or come many times.
class KeyedTable : public TextTable {
 public:
  KeyedTable(const Opening& opening, std::unique_ptr<RecordScanner> records);

  bool next() override { return scanner->next_filled(); }
  Row cut() override;
  std::vector<std::string> names() const override { return names_; }
  // Looks at the first rows. It is to be called once, before any other call.
  void survey();

 protected:
  // Calls `give` for each value of the line, or throws BadRow.
  virtual void take_apart(std::string_view line) = 0;
  // The number of a column, if it is wanted.
  std::optional<size_t> want(std::string_view name);
  void give(size_t column, Cell cell);
  [[noreturn]] void refuse(size_t word, std::string_view problem) const;

  std::vector<std::vector<Cell>> values;  // For each wanted column.

 private:
  std::vector<Cell> cells_;
  std::vector<std::string> names_;
  std::set<std::string> named_;  // In lower case.
  bool surveys_ = false;
};

// A format that numbers its rows, and has no lines.
class BinaryTable : public Table {
 public:
  explicit BinaryTable(const Opening& opening);
  bool next() override { return ++row < rows || (row = rows, false); }
  void seek(Place place, uint64_t /*until*/) override { row = place.offset - 1; }

 protected:
  BadRow bad_row(const std::string& column, std::string_view problem) const override;

  uint64_t rows = 0;
  uint64_t row = UINT64_MAX;
  std::vector<Cell> constants;    // The partitions.
  const Cell* current = nullptr;  // The row that was last cut.
};

std::unique_ptr<Table> open_delimited(const Opening& opening,
                                      std::unique_ptr<RecordScanner> records);
std::unique_ptr<KeyedTable> open_json_lines(const Opening& opening,
                                            std::unique_ptr<RecordScanner> records);
// libsvm, libffm and Paddle's three.
std::unique_ptr<KeyedTable> open_slots(const Opening& opening,
                                       std::unique_ptr<RecordScanner> records, Format format);
std::unique_ptr<Table> open_columnar(const Opening& opening, std::unique_ptr<Stream> stream,
                                     Format format);
// IDX or .npy.
std::unique_ptr<Table> open_tensor(const Opening& opening, std::unique_ptr<Stream> stream);

// Which of the formats of `open_slots` some first lines are in, if any.
std::optional<Format> slot_format_of(const std::vector<std::string>& lines, const Query& query);

}  // namespace flotilla::input
