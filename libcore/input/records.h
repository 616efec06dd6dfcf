// The syntax of text: where records end, and where their cells do.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "input/encoding.h"
#include "input/table.h"

namespace flotilla::input {

inline constexpr size_t kMaxRecordBytes = size_t{1} << 20;

// Cuts a file into records, in bounded memory. A record ends at a line end that is outside quotes.
// A quote opens only at the start of a cell; anywhere else it is text.
class RecordScanner {
 public:
  // Refuses a file that is binary.
  RecordScanner(std::unique_ptr<Stream> stream, std::string path, const Options& options);

  // Until this is called, quotes are text. A cell starts after any of the separators.
  void heed_quotes(std::string separators);

  // Moves to the next record that is not a comment. False at the end.
  bool next();
  // The same for one that is not blank either.
  bool next_filled();
  // Shows the next such records to `look` until it returns false, but no more than 2 MiB of them,
  // and then goes back.
  void look_ahead(const std::function<bool(std::string_view)>& look);

  // In UTF-8, without its line end. It lasts until `next` or `seek`.
  std::string_view record() const { return record_; }
  bool spans_lines() const { return next_.line > place_.line + 1; }
  Access access() const { return stream_->access(); }
  Place place() const { return place_; }
  void seek(Place place, uint64_t until);

 private:
  bool fill();
  size_t find_record_end(bool is_comment);
  void pass(size_t bytes);
  void decode_record();
  [[noreturn]] void refuse_unended(bool at_end) const;
  std::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }

  const std::unique_ptr<Stream> stream_;
  const std::string path_;
  const std::string comment_;
  const size_t unit_bytes_;
  const bool mends_;
  std::unique_ptr<Converter> converter_;  // Null unless the job names the encoding.
  bool quotes_ = false;
  char line_end_ = '\n';
  std::string separators_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  std::optional<size_t> held_;  // The bytes from here on are kept.
  size_t plain_end_ = 0;        // No unread byte before it is a quote.
  bool is_ascii_ = true;        // All of the buffer.
  Place next_{0, 1};            // Of buffer_[begin_].
  uint64_t until_ = 0;          // A read that starts before this offset stops there.
  Place place_;
  std::string_view record_;
  std::string decoded_;
};

// Splits records into cells, without their quotes and the spaces around them.
class CellSplitter {
 public:
  explicit CellSplitter(bool quotes) : quotes_(quotes) {}

  // False if text follows a closing quote; the last cell is then the faulty one.
  bool split(std::string_view record, char separator);
  // They last until the next `split`, and no longer than its record.
  std::span<const std::string_view> cells() const { return std::span(cells_).first(count_); }
  // Adds one more.
  void add(std::string_view cell);

 private:
  bool split_plain(std::string_view record, char separator);
  size_t take_quoted(std::string_view record, size_t at);

  bool quotes_;
  std::vector<std::string_view> cells_;  // It only grows.
  size_t count_ = 0;
  std::string unquoted_;
};

}  // namespace flotilla::input
