#include "input/arrow/orc_stream.h"

#include <arrow/io/interfaces.h>
#include <arrow/util/compression.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace flotilla::input::apache {
namespace {

// A width in bits is stored as its place in this list.
constexpr std::array<unsigned, 32> kWidths{1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11,
                                           12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22,
                                           23, 24, 26, 28, 30, 32, 40, 48, 56, 64};

void require_sound(bool holds) {
  if (!holds) throw std::runtime_error("a stream of lengths makes no sense");
}

// In one call, Arrow's zstd has to be told the exact size.
arrow::Result<int64_t> unpack(arrow::util::Codec& codec, std::string_view from, std::string& to) {
  const auto* in = reinterpret_cast<const uint8_t*>(from.data());
  auto* out = reinterpret_cast<uint8_t*>(to.data());
  if (codec.compression_type() != arrow::Compression::ZSTD)
    return codec.Decompress(std::ssize(from), in, std::ssize(to), out);
  ARROW_ASSIGN_OR_RAISE(const auto stream, codec.MakeDecompressor());
  ARROW_ASSIGN_OR_RAISE(const auto done,
                        stream->Decompress(std::ssize(from), in, std::ssize(to), out));
  require_sound(stream->IsFinished());
  return done.bytes_written;
}

}  // namespace

void OrcStream::read(uint64_t count, std::string& into) {
  require_sound(count <= left_);
  into.resize(count);
  const auto got =
      file_.ReadAt(static_cast<int64_t>(offset_), static_cast<int64_t>(count), into.data());
  require_sound(got.ok() && std::cmp_equal(*got, count));
  offset_ += count;
  left_ -= count;
}

// A chunk begins with three bytes: twice its size, plus one if it is stored as it is.
std::string_view OrcStream::take_chunk() {
  constexpr uint64_t kPlainBytes = 256 << 10;
  while (left_ > 0) {
    read(packing_.codec != nullptr ? 3 : std::min(left_, kPlainBytes), stored_);
    if (packing_.codec == nullptr) return stored_;
    uint64_t header = 0;
    for (size_t i = 0; i < 3; ++i) header |= uint64_t{static_cast<uint8_t>(stored_[i])} << (8 * i);
    read(header / 2, stored_);
    if (stored_.empty()) continue;
    if (header % 2 == 1) return stored_;
    unpacked_.resize(packing_.chunk_bytes);
    const auto size = unpack(*packing_.codec, stored_, unpacked_);
    require_sound(size.ok());
    if (*size > 0) return {unpacked_.data(), static_cast<size_t>(*size)};
  }
  return {};
}

uint64_t OrcStream::take_bits(unsigned count) {
  uint64_t number = 0;
  while (count > 0) {
    if (bits_ == 0) {
      if (chunk_.empty()) chunk_ = take_chunk();
      require_sound(!chunk_.empty());
      byte_ = static_cast<uint8_t>(chunk_[0]);
      bits_ = 8;
      chunk_.remove_prefix(1);
    }
    const unsigned taken = std::min(count, bits_);
    bits_ -= taken;
    count -= taken;
    number = number << taken | ((byte_ >> bits_) & ((1U << taken) - 1));
  }
  return number;
}

uint64_t OrcStream::take_varint() {
  uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    require_sound(shift < 64);
    const uint64_t byte = take_bits(8);
    number |= (byte & 0x7F) << shift;
    if (byte < 0x80) return number;
  }
}

void OrcStream::take_values(uint64_t count, unsigned width) {
  for (; count > 0; --count) run_.push_back(take_bits(width));
  bits_ = 0;
}

std::span<const uint64_t> OrcStream::take_run(bool is_second_version) {
  run_.clear();
  if (chunk_.empty()) chunk_ = take_chunk();
  if (!chunk_.empty()) is_second_version ? take_packed_run() : take_plain_run();
  return run_;
}

void OrcStream::take_plain_run() {
  const uint64_t control = take_bits(8);
  if (control >= 128) {
    while (run_.size() < 256 - control) run_.push_back(take_varint());
    return;
  }
  const uint64_t step = (take_bits(8) ^ 128) - 128;
  for (uint64_t value = take_varint(); run_.size() < control + 3; value += step)
    run_.push_back(value);
}

void OrcStream::take_packed_run() {
  enum : uint64_t { kRepeat, kDirect, kPatched };
  const uint64_t kind = take_bits(2);
  if (kind == kRepeat) {
    const auto bytes = static_cast<unsigned>(take_bits(3) + 1);
    const uint64_t count = take_bits(3) + 3;
    return run_.assign(count, take_bits(8 * bytes));
  }
  const uint64_t code = take_bits(5);
  const uint64_t count = take_bits(9) + 1;
  if (kind == kDirect) return take_values(count, kWidths[code]);
  if (kind == kPatched) return take_patched(count, kWidths[code]);
  take_deltas(count, code == 0 ? 0 : kWidths[code]);
}

// Differences from a base, and then the high bits of the few that did not fit.
void OrcStream::take_patched(uint64_t count, unsigned width) {
  const auto base_width = static_cast<unsigned>(8 * (take_bits(3) + 1));
  const unsigned patch_width = kWidths[take_bits(5)];
  const auto gap_width = static_cast<unsigned>(take_bits(3) + 1);
  const uint64_t patches = take_bits(5);
  require_sound(take_bits(1) == 0 && width < 64 && patch_width + gap_width <= 64);
  const uint64_t base = take_bits(base_width - 1);
  take_values(count, width);
  take_values(patches, *std::ranges::lower_bound(kWidths, patch_width + gap_width));
  uint64_t place = 0;
  for (const uint64_t patch : std::span(run_).subspan(count)) {
    place += patch >> patch_width;
    require_sound(place < count);
    run_[place] |= (patch & ((uint64_t{1} << patch_width) - 1)) << width;
  }
  run_.resize(count);
  for (uint64_t& value : run_) value += base;
}

// All steps have the sign of the first, and with no width its size too.
void OrcStream::take_deltas(uint64_t count, unsigned width) {
  run_.push_back(take_varint());
  const uint64_t first = take_varint();
  while (run_.size() < count) {
    const uint64_t step = width > 0 && run_.size() > 1 ? take_bits(width) : first / 2 + first % 2;
    run_.push_back(first % 2 == 1 ? run_.back() - step : run_.back() + step);
  }
  bits_ = 0;
}

}  // namespace flotilla::input::apache
