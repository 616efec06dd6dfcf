#include "input/records.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/match.h"
#include "base/text.h"

namespace flotilla::input {
namespace {

constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A record has no end within the limit. Looking ahead may meet one that reading will not.
class Unended : public InputError {
 public:
  using InputError::InputError;
};

bool is_ascii(std::string_view text) {
  using Words [[gnu::vector_size(16)]] = uint64_t;
  const auto words_at = [&](size_t at) {
    Words words{};
    std::memcpy(&words, text.data() + at, sizeof words);
    return words;
  };
  Words bits{};
  for (; text.size() >= 64; text.remove_prefix(64))
    bits |= (words_at(0) | words_at(16)) | (words_at(32) | words_at(48));
  uint64_t all = bits[0] | bits[1];
  for (const char c : text) all |= static_cast<unsigned char>(c);
  return (all & 0x8080808080808080) == 0;
}

bool is_padding(char c, char separator) {
  return (c == ' ' || c == '\t') && c != separator;
}

}  // namespace

RecordScanner::RecordScanner(std::unique_ptr<Stream> stream, std::string path,
                             const Options& options)
    : stream_(std::move(stream)),
      path_(std::move(path)),
      comment_(options.comment.value_or("")),
      unit_bytes_(stream_->unit_bytes()),
      mends_(!options.verbatim),
      buffer_(kReadBytes) {
  if (options.encoding && unit_bytes_ == 1)
    converter_ = std::make_unique<Converter>(*options.encoding);
  while (end_ < kReadBytes && unread().find('\n') == kNowhere && fill()) {
  }
  if (unread().substr(0, std::min<size_t>(unread().find('\n'), 32)).find('\0') != kNowhere)
    throw InputError("{} is binary, and in no format that can be read; see data.format", path_);
  if (unread().find('\n') == kNowhere && trim(unread()).find('\r') != kNowhere) line_end_ = '\r';
  while (std::cmp_less_equal(next_.line, options.skip_lines) && next()) {
  }
}

void RecordScanner::heed_quotes(std::string separators) {
  quotes_ = true;
  separators_ = std::move(separators);
}

// Moves the bytes that are needed to the front, and reads more after them. False at the end.
bool RecordScanner::fill() {
  const size_t done = held_.value_or(begin_);
  std::memmove(buffer_.data(), buffer_.data() + done, end_ - done);
  end_ -= done;
  begin_ -= done;
  if (held_) held_ = 0;
  plain_end_ = 0;
  if (end_ - begin_ > kMaxRecordBytes) refuse_unended(false);
  if (buffer_.size() < end_ + kReadBytes) buffer_.resize(end_ + kReadBytes);
  const uint64_t offset = next_.offset + end_ - begin_;
  const size_t wanted =
      offset < until_ ? std::min<uint64_t>(until_ - offset, kReadBytes) : kReadBytes;
  const size_t count = stream_->read(std::span(buffer_).subspan(end_, wanted));
  end_ += count;
  is_ascii_ = is_ascii({buffer_.data(), end_});
  return count > 0;
}

void RecordScanner::refuse_unended(bool at_end) const {
  if (at_end || unread().substr(0, kMaxRecordBytes).find(line_end_) != kNowhere) {
    throw Unended(
        "{}:{}: a quote opens here and is not closed; close it, or set data.quotes: false", path_,
        next_.line);
  }
  throw Unended("{}:{}: the line is longer than the limit of 1 MiB; check its line ends", path_,
                next_.line);
}

// The position of the line end that ends the first unread record, if it is in the buffer.
size_t RecordScanner::find_record_end(bool is_comment) {
  const std::string_view text = unread();
  const size_t line_end = text.find(line_end_);
  if (line_end == kNowhere || is_comment || !quotes_) return line_end;
  if (plain_end_ <= begin_) plain_end_ = begin_ + std::min(text.find('"'), text.size());
  if (begin_ + line_end < plain_end_) return line_end;
  bool at_cell_start = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == line_end_) return i;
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

void RecordScanner::pass(size_t bytes) {
  next_.offset += unit_bytes_ == 1 ? bytes : stored_size(unread().substr(0, bytes), unit_bytes_);
  begin_ += bytes;
}

// Each record is decoded alone, so that it comes out the same wherever reading has started.
void RecordScanner::decode_record() {
  if (is_ascii(record_)) return;
  if (!converter_) {
    if (!mends_ || is_utf8(record_)) return;
    mend_utf8(record_, decoded_);
  } else if (!converter_->convert(record_, decoded_)) {
    throw InputError(
        "{}:{}: the line is not in the encoding that data.encoding names; correct that", path_,
        place_.line);
  }
  record_ = decoded_;
}

bool RecordScanner::next() {
  bool at_end = false;
  while (true) {
    // Files that were joined end to end may have one in the middle.
    if (unread().starts_with(kByteOrderMark)) pass(kByteOrderMark.size());
    const bool is_comment = !comment_.empty() && unread().starts_with(comment_);
    const size_t length = find_record_end(is_comment);
    if (length == kNowhere) {
      if (at_end) refuse_unended(true);
      if (fill()) continue;
      if (begin_ == end_) return false;
      buffer_[end_++] = line_end_;  // The last line has no end of its own.
      at_end = true;
      continue;
    }
    if (length > kMaxRecordBytes) refuse_unended(false);
    record_ = unread().substr(0, length);
    place_ = next_;
    pass(length + 1);
    ++next_.line;
    if (quotes_ && begin_ > plain_end_) next_.line += std::ranges::count(record_, line_end_);
    at_end = false;
    if (is_comment) continue;
    while (record_.ends_with('\r')) record_.remove_suffix(1);
    if (!is_ascii_) decode_record();
    return true;
  }
}

bool RecordScanner::next_filled() {
  while (next()) {
    if (record_.find_first_not_of(" \t\x1A") != kNowhere) return true;  // DOS ends a file with 1A.
  }
  return false;
}

void RecordScanner::look_ahead(const std::function<bool(std::string_view)>& look) {
  const Place start = next_;
  held_ = begin_;
  try {
    while (begin_ - *held_ < 2 * kMaxRecordBytes && next()) {
      if (!trim(record_).empty() && !look(record_)) break;
    }
  } catch (const Unended&) {  // If it is one, reading will come to it.
  }
  begin_ = *std::exchange(held_, std::nullopt);
  plain_end_ = 0;
  next_ = start;
}

void RecordScanner::seek(Place place, uint64_t until) {
  until_ = unit_bytes_ == 1 ? until : 0;
  stream_->seek(place.offset);
  begin_ = end_ = plain_end_ = 0;
  next_ = place;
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

}  // namespace flotilla::input
