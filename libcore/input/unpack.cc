// gzip through ISA-L, and zstd. A file may be any number of members, joined end to end.
#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "input/stream.h"

namespace flotilla::input {
namespace {

class PackedStream : public Stream {
 public:
  PackedStream(std::unique_ptr<Stream> packed, std::string name, const Patience& patience)
      : packed_(std::move(packed)), name_(std::move(name)), patience_(patience) {}

 protected:
  // Tops `unread` up. False if no byte has come.
  bool top_up() {
    if (!unread.empty()) std::memmove(buffer_.data(), unread.data(), unread.size());
    const size_t count = packed_->read_fully(std::span(buffer_).subspan(unread.size()));
    unread = std::span(buffer_).first(unread.size() + count);
    return count > 0;
  }

  [[noreturn]] void refuse(std::string_view problem) {
    problem_ = fmt::format("{} {}; copy it again, or wait until it is complete", name_, problem);
    throw InputError("{}", problem_);
  }

  std::span<char> unread;
  bool is_inside = false;  // A member has begun, and has not ended.

 private:
  // Takes from `unread`, and returns the bytes that it has written.
  virtual size_t unpack(std::span<char> into) = 0;

  size_t fetch(std::span<char> into) override {
    if (!problem_.empty()) throw InputError("{}", problem_);
    while (true) {
      patience_.beat();
      const bool is_last = unread.empty() && !top_up();
      if (is_last && !is_inside) return 0;
      if (const size_t count = unpack(into)) return count;
      if (is_last && is_inside) refuse("is cut short: it ends within its compressed data");
    }
  }

  const std::unique_ptr<Stream> packed_;
  const std::string name_;
  const Patience& patience_;
  std::vector<char> buffer_ = std::vector<char>(128 << 10);
  std::string problem_;
};

class GzipStream final : public PackedStream {
 public:
  using PackedStream::PackedStream;

 private:
  // ISA-L needs a member's header in one piece. Tape blocks may leave zeros after the last.
  bool begin_member() {
    constexpr size_t kMostHeaderBytes = 96 << 10;
    while (!unread.empty() && unread[0] == 0) unread = unread.subspan(1);
    if (unread.empty()) return false;
    if (unread.size() < kMostHeaderBytes) top_up();
    if (unread[0] != '\x1F') refuse("is damaged: other bytes follow its gzip data");
    isal_inflate_init(state_.get());
    isal_gzip_header header{};
    isal_gzip_header_init(&header);
    give_input();
    if (isal_read_gzip_header(state_.get(), &header) != ISAL_DECOMP_OK)
      refuse("is cut short or damaged: a gzip header cannot be read");
    unread = unread.last(state_->avail_in);
    state_->crc_flag = ISAL_GZIP_NO_HDR_VER;
    return true;
  }

  void give_input() {
    state_->next_in = reinterpret_cast<uint8_t*>(unread.data());
    state_->avail_in = static_cast<uint32_t>(unread.size());
  }

  size_t unpack(std::span<char> into) override {
    if (!is_inside && !begin_member()) return 0;
    into = into.first(std::min<size_t>(into.size(), UINT32_MAX));
    give_input();
    state_->next_out = reinterpret_cast<uint8_t*>(into.data());
    state_->avail_out = static_cast<uint32_t>(into.size());
    const int outcome = isal_inflate(state_.get());
    if (outcome == ISAL_INCORRECT_CHECKSUM)
      refuse("is damaged: it does not match its gzip checksum");
    if (outcome != ISAL_DECOMP_OK) refuse("is damaged: its gzip data cannot be unpacked");
    unread = unread.last(state_->avail_in);
    is_inside = state_->block_state != ISAL_BLOCK_FINISH;
    return into.size() - state_->avail_out;
  }

  const std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
};

// The library refuses a window of over 128 MiB, which bounds the memory.
class ZstdStream final : public PackedStream {
 public:
  using PackedStream::PackedStream;

 private:
  size_t unpack(std::span<char> into) override {
    ZSTD_inBuffer in{unread.data(), unread.size(), 0};
    ZSTD_outBuffer out{into.data(), into.size(), 0};
    const size_t outcome = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(outcome) != 0)
      refuse(fmt::format("cannot be unpacked (zstd: {})", ZSTD_getErrorName(outcome)));
    unread = unread.subspan(in.pos);
    is_inside = outcome != 0;
    return out.pos;
  }

  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(),
                                                                      ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Stream> unpacked(std::unique_ptr<Stream> stream, const std::string& name,
                                 const Patience& patience) {
  const std::string start(stream->peek(8));
  if (start.starts_with("\x1F\x8B"))
    return std::make_unique<GzipStream>(std::move(stream), name, patience);
  // pzstd starts with a frame that is to be skipped.
  if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18"))
    return std::make_unique<ZstdStream>(std::move(stream), name, patience);
  return stream;
}

}  // namespace flotilla::input
