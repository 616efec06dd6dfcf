// The syntax of delimited text: where records end, and where their cells do.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/reader.h"

namespace flotilla::data {

inline constexpr size_t kMaxRecordBytes = size_t{1} << 20;

// Cuts a file into records, in bounded memory. A record ends at a line end that is outside quotes.
// A quote opens only at the start of a cell; anywhere else it is text.
class RecordScanner {
 public:
  // Refuses a file that is compressed, binary, or UTF-16.
  RecordScanner(const Path& path, std::string comment, bool quotes);

  // Until this is called, any of the usual separators starts a cell.
  void set_separator(char separator) { separators_ = separator; }

  // Moves to the next record that is not a comment. False at the end.
  bool next();
  // Without its line end. It lasts until `next` or `seek`.
  std::string_view record() const { return record_; }
  bool spans_lines() const { return next_.line > mark_.line + 1; }
  Mark mark() const { return mark_; }
  void seek(Mark mark, uint64_t until);
  const Path& path() const { return file_.path(); }

 private:
  bool fill();
  size_t find_record_end(bool is_comment);
  [[noreturn]] void refuse_unended(bool at_end) const;
  std::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }

  File file_;
  std::string comment_;
  bool quotes_;
  std::string separators_ = ",\t;|";
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t plain_end_ = 0;  // No unread byte before it is a quote.
  Mark next_{0, 1};       // Of buffer_[begin_].
  uint64_t until_ = 0;    // A read that starts before this offset stops there.
  Mark mark_;
  std::string_view record_;
};

// Splits records into cells, without their quotes and the spaces around them.
class CellSplitter {
 public:
  explicit CellSplitter(bool quotes) : quotes_(quotes) {}

  // False if text follows a closing quote; the last cell is then the faulty one.
  bool split(std::string_view record, char separator);
  // They last until the next `split`, and no longer than its record.
  std::span<const std::string_view> cells() const { return std::span(cells_).first(count_); }

 private:
  bool split_plain(std::string_view record, char separator);
  void add(std::string_view cell);
  size_t take_quoted(std::string_view record, size_t at);

  bool quotes_;
  std::vector<std::string_view> cells_;  // It only grows.
  size_t count_ = 0;
  std::string unquoted_;
};

}  // namespace flotilla::data
