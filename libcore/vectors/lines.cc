#include "vectors/lines.h"

namespace flotilla::vectors {

Lines::Lines(const input::FileInfo& file, const input::Patience& patience)
    : file_(file), patience_(patience), stream_(input::open_stream(file, options_, patience)) {
  const std::string_view head = stream_->peek(3);
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF"))
    throw InputError("{} is in UTF-16; save it as UTF-8", file.path);
  if (std::string mark(3, ' '); head == "\xEF\xBB\xBF") stream_->read_fully(mark);
}

std::optional<std::string_view> Lines::next() {
  constexpr size_t kPieceBytes = 1 << 18;
  constexpr size_t kMostLineBytes = 16 << 20;
  ++number_;
  size_t end = text_.find('\n', start_);
  while (end == std::string::npos) {
    text_.erase(0, std::exchange(start_, 0));
    const size_t known = text_.size();
    if (known > kMostLineBytes) refuse("the line is over 16 MiB long");
    text_.resize(known + kPieceBytes);
    text_.resize(known + stream_->read(std::span(text_).subspan(known)));
    patience_.beat();
    if (text_.empty()) return std::nullopt;
    if (text_.size() == known) text_ += '\n';
    end = text_.find('\n', known);
  }
  const size_t start = std::exchange(start_, end + 1);
  std::string_view line = std::string_view(text_).substr(start, end - start);
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.find('\r') != std::string::npos) refuse("its lines end in CR alone; end them in LF");
  return line;
}

void Lines::refuse(std::string_view problem) const {
  throw InputError("{}:{}: {}", file_.path, number_, problem);
}

}  // namespace flotilla::vectors
