#include "data/records.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/match.h"
#include "base/text.h"

namespace flotilla::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

void refuse_other_formats(const Path& path, std::string_view start) {
  constexpr std::array<std::pair<std::string_view, const char*>, 7> kSignatures{{
      {"\x1F\x8B", "is compressed with gzip; unpack it first"},
      {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it first"},
      {"PK\x03\x04", "is a zip archive or a spreadsheet; save it as CSV"},
      {"PAR1\x15", "is Parquet, which cannot be read yet; convert it to CSV"},
      {"\xFF\xFE", "is UTF-16; save it as UTF-8"},
      {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
      {"\0\0"sv, "is not text; give a CSV or TSV file"},
  }};
  for (const auto& [signature, problem] : kSignatures) {
    if (start.starts_with(signature)) throw InputError("{} {}", path.string(), problem);
  }
  if (start.substr(0, 4).find('\0') != kNowhere) {
    throw InputError("{} is binary or UTF-16; save it as UTF-8 text", path.string());
  }
  if (start.find('\n') == kNowhere && trim(start).find('\r') != kNowhere) {
    throw InputError("{}: its lines end in CR alone; save it with LF or CRLF", path.string());
  }
}

bool is_padding(char c, char separator) {
  return (c == ' ' || c == '\t') && c != separator;
}

}  // namespace

RecordScanner::RecordScanner(const Path& path, std::string comment, bool quotes)
    : file_(File::open(path)), comment_(std::move(comment)), quotes_(quotes), buffer_(kReadBytes) {
  while (end_ < 8 && fill()) {
  }
  refuse_other_formats(path, unread());
}

// Moves the unread bytes to the front, and reads more after them. False at the end of the file.
bool RecordScanner::fill() {
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  plain_end_ = 0;
  if (end_ > kMaxRecordBytes) refuse_unended(false);
  if (buffer_.size() < end_ + kReadBytes) buffer_.resize(end_ + kReadBytes);
  const uint64_t offset = next_.offset + end_;
  const size_t wanted =
      offset < until_ ? std::min<uint64_t>(until_ - offset, kReadBytes) : kReadBytes;
  const size_t count =
      file_.read_some(std::as_writable_bytes(std::span(buffer_).subspan(end_, wanted)));
  end_ += count;
  return count > 0;
}

void RecordScanner::refuse_unended(bool at_end) const {
  if (at_end || unread().substr(0, kMaxRecordBytes).find('\n') != kNowhere) {
    throw InputError(
        "{}:{}: a quote opens here and is not closed; close it, or set data.quotes: false",
        path().string(), next_.line);
  }
  throw InputError("{}:{}: the line is longer than the limit of 1 MiB; check its line ends",
                   path().string(), next_.line);
}

// The position of the line end that ends the first unread record, if it is in the buffer.
size_t RecordScanner::find_record_end(bool is_comment) {
  const std::string_view text = unread();
  const size_t line_end = text.find('\n');
  if (line_end == kNowhere || is_comment || !quotes_) return line_end;
  if (plain_end_ <= begin_) plain_end_ = begin_ + std::min(text.find('"'), text.size());
  if (begin_ + line_end < plain_end_) return line_end;
  bool at_cell_start = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\n') return i;
    if (c == '"' && at_cell_start) {
      // A doubled quote closes the cell and at once opens it again.
      i = text.find('"', i + 1);
      if (i == kNowhere) return kNowhere;
      at_cell_start = i + 1 < text.size() && text[i + 1] == '"';
    } else {
      at_cell_start = separators_.find(c) != kNowhere || (at_cell_start && is_padding(c, '\0'));
    }
  }
  return kNowhere;
}

bool RecordScanner::next() {
  bool at_end = false;
  while (true) {
    // Files that were joined end to end may have one in the middle.
    if (unread().starts_with(kByteOrderMark)) {
      begin_ += kByteOrderMark.size();
      next_.offset += kByteOrderMark.size();
    }
    const bool is_comment = !comment_.empty() && unread().starts_with(comment_);
    const size_t length = find_record_end(is_comment);
    if (length == kNowhere) {
      if (at_end) refuse_unended(true);
      if (fill()) continue;
      if (begin_ == end_) return false;
      buffer_[end_++] = '\n';  // The last line has no end of its own.
      at_end = true;
      continue;
    }
    if (length > kMaxRecordBytes) refuse_unended(false);
    record_ = unread().substr(0, length);
    mark_ = next_;
    begin_ += length + 1;
    next_.offset += length + 1;
    ++next_.line;
    if (quotes_ && begin_ > plain_end_) next_.line += std::ranges::count(record_, '\n');
    while (record_.ends_with('\r')) record_.remove_suffix(1);
    if (!is_comment) return true;
    at_end = false;
  }
}

void RecordScanner::seek(Mark mark, uint64_t until) {
  until_ = until;
  file_.seek(mark.offset);
  begin_ = end_ = plain_end_ = 0;
  next_ = mark;
}

// The quick way, for a record with no quote and no space. False for any other.
bool CellSplitter::split_plain(std::string_view record, char separator) {
  constexpr size_t kStep = 16;
  constexpr size_t kBlock = 64;
  if (record.size() < kStep) return false;
  const char other_space = separator == '\t' ? ' ' : '\t';
  const char* start = record.data();
  size_t count = 0;
  for (size_t block = 0; block < record.size(); block += kBlock) {
    uint64_t separators = 0;
    uint32_t others = 0;
    for (size_t at = block; at < std::min(block + kBlock, record.size()); at += kStep) {
      const size_t back = at - std::min(at, record.size() - kStep);  // The last step overlaps.
      const char* bytes = record.data() + at - back;
      separators |= uint64_t{match_16(bytes, separator)} >> back << (at - block);
      others |= match_16(bytes, '"') | match_16(bytes, ' ') | match_16(bytes, other_space);
    }
    if (others != 0) return false;
    if (cells_.size() <= count + kBlock) cells_.resize(count + kBlock + 1);
    for (std::string_view* cells = cells_.data(); separators != 0; separators &= separators - 1) {
      const char* end = record.data() + block + std::countr_zero(separators);
      cells[count++] = {start, end};
      start = end + 1;
    }
  }
  cells_[count] = {start, record.data() + record.size()};
  count_ = count + 1;
  return true;
}

void CellSplitter::add(std::string_view cell) {
  if (count_ == cells_.size()) cells_.emplace_back();
  cells_[count_++] = cell;
}

// Takes the cell whose opening quote is at `at`, and returns the position after its closing one.
size_t CellSplitter::take_quoted(std::string_view record, size_t at) {
  unquoted_.reserve(record.size());  // So that earlier cells never move.
  const size_t start = unquoted_.size();
  while (true) {
    const size_t close = std::min(record.find('"', at + 1), record.size());
    unquoted_.append(record.substr(at + 1, close - at - 1));
    at = std::min(close + 1, record.size());
    if (at == record.size() || record[at] != '"') break;
    unquoted_ += '"';
  }
  add(trim(std::string_view(unquoted_).substr(start)));
  return at;
}

bool CellSplitter::split(std::string_view record, char separator) {
  if (split_plain(record, separator)) return true;
  count_ = 0;
  unquoted_.clear();
  const size_t size = record.size();
  for (size_t at = 0; at <= size; ++at) {
    while (at < size && is_padding(record[at], separator)) ++at;
    if (at < size && record[at] == '"' && quotes_) {
      at = take_quoted(record, at);
      while (at < size && is_padding(record[at], separator)) ++at;
      if (at < size && record[at] != separator) return false;
      continue;
    }
    const size_t start = at;
    while (at < size && record[at] != separator) ++at;
    size_t end = at;
    while (end > start && is_padding(record[end - 1], separator)) --end;
    add(record.substr(start, end - start));
  }
  return true;
}

}  // namespace flotilla::data
