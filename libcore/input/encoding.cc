#include "input/encoding.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/text.h"

namespace flotilla::input {
namespace {

using namespace std::string_view_literals;

bool is_failure(iconv_t state) {
  return reinterpret_cast<intptr_t>(state) == -1;
}

class WideStream final : public Stream {
 public:
  WideStream(std::unique_ptr<Stream> wide, std::string name, const std::string& encoding)
      : wide_(std::move(wide)), name_(std::move(name)), encoding_(encoding), converter_(encoding) {}

  Access access() const override { return wide_->access(); }
  size_t unit_bytes() const override { return encoding_.starts_with("UTF-16") ? 2 : 4; }

 private:
  size_t fetch(std::span<char> into) override {
    while (true) {
      std::span<char> room = into;
      const bool is_sound = converter_.convert(unread_, room);
      if (room.size() < into.size()) return into.size() - room.size();
      if (!unread_.empty()) std::memmove(buffer_.data(), unread_.data(), unread_.size());
      const size_t count = is_sound ? wide_->read(std::span(buffer_).subspan(unread_.size())) : 0;
      unread_ = {buffer_.data(), unread_.size() + count};
      if (unread_.empty()) return 0;
      if (count == 0)
        throw InputError("{} is cut short, or is not all {}; save it again", name_, encoding_);
    }
  }

  void move_to(uint64_t offset) override {
    wide_->seek(offset);
    unread_ = {};
  }

  const std::unique_ptr<Stream> wide_;
  const std::string name_;
  const std::string encoding_;
  Converter converter_;
  std::vector<char> buffer_ = std::vector<char>(64 << 10);
  std::string_view unread_;
};

// With no mark, UTF-16 shows in the zeros beside its first letters.
std::string wide_encoding(std::string_view start, std::string declared) {
  if (start.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (start.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (start.starts_with("\xFE\xFF")) return "UTF-16BE";
  std::erase(declared, '-');
  if (declared.starts_with("utf16") || declared.starts_with("utf32"))
    return "UTF-" + declared.substr(3, 2) + (declared.ends_with("be") ? "BE" : "LE");
  if (start.size() < 4) return "";
  if (start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0) return "UTF-16LE";
  return start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0 ? "UTF-16BE" : "";
}

}  // namespace

bool Converter::knows(const std::string& encoding) {
  iconv_t state = ::iconv_open("UTF-8", encoding.c_str());
  if (is_failure(state)) return false;
  ::iconv_close(state);
  return !encoding.empty();
}

Converter::Converter(const std::string& encoding)
    : state_(::iconv_open("UTF-8", encoding.c_str())) {
  if (is_failure(state_))
    throw Error("this host's iconv cannot read {}; install its modules", encoding);
}

Converter::~Converter() {
  ::iconv_close(state_);
}

bool Converter::convert(std::string_view& from, std::span<char>& into) {
  if (from.empty()) return true;
  char* in = const_cast<char*>(from.data());
  char* out = into.data();
  size_t in_left = from.size();
  size_t out_left = into.size();
  const bool is_sound =
      ::iconv(state_, &in, &in_left, &out, &out_left) != SIZE_MAX || errno != EILSEQ;
  from = {in, in_left};
  into = {out, out_left};
  return is_sound;
}

bool Converter::convert(std::string_view from, std::string& into) {
  into.resize(4 * from.size());
  std::span<char> room = into;
  convert(from, room);
  into.resize(into.size() - room.size());
  return from.empty();
}

std::unique_ptr<Stream> narrowed(std::unique_ptr<Stream> stream, const std::string& name,
                                 const std::optional<std::string>& encoding) {
  const std::string wide = wide_encoding(stream->peek(4), lowercase(encoding.value_or("")));
  if (wide.empty()) return stream;
  return std::make_unique<WideStream>(std::move(stream), name, wide);
}

uint64_t stored_size(std::string_view text, size_t unit_bytes) {
  uint64_t units = 0;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    units += ((byte & 0xC0) != 0x80 ? 1 : 0) + (byte >= 0xF0 && unit_bytes == 2 ? 1 : 0);
  }
  return units * unit_bytes;
}

void mend_utf8(std::string_view text, std::string& into) {
  // The five bytes that Windows-1252 leaves out stay as they are.
  static const auto characters = [] {
    std::array<std::string, 256> table;
    Converter converter("CP1252");
    for (size_t byte = 0x80; byte < table.size(); ++byte) {
      const std::string alone(1, static_cast<char>(byte));
      if (!converter.convert(alone, table[byte])) table[byte] = alone;
    }
    return table;
  }();
  into.clear();
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    into += length > 0 ? text.substr(0, length) : characters[static_cast<unsigned char>(text[0])];
    text.remove_prefix(std::max<size_t>(length, 1));
  }
}

}  // namespace flotilla::input
