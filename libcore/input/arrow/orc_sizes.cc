#include "input/arrow/orc_sizes.h"

#include <arrow/util/compression.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace flotilla::input::apache {
namespace {

// Far over any limit, and small enough that sums and products do not wrap.
constexpr uint64_t kCountless = uint64_t{1} << 31;
constexpr uint64_t kValueBytes = 8;

uint64_t take_number(std::string_view& bytes) {
  uint64_t number = 0;
  for (unsigned shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return number;
}

// Calls `visit(number, bytes)` for each value of that field of a protobuf message.
template <class Visit>
void each_value(std::string_view message, uint64_t field, const Visit& visit) {
  while (!message.empty()) {
    const uint64_t key = take_number(message);
    const uint64_t type = key % 8;
    const uint64_t value = type == 0 || type == 2 ? take_number(message) : (type == 1 ? 8 : 4);
    const std::string_view bytes = message.substr(0, type == 0 ? 0 : value);
    message.remove_prefix(bytes.size());
    if (key / 8 == field) visit(value, bytes);
  }
}

uint64_t number_in(std::string_view message, uint64_t field, uint64_t found = 0) {
  each_value(message, field, [&](uint64_t number, std::string_view) { found = number; });
  return found;
}

std::vector<std::string_view> parts_of(std::string_view message, uint64_t field) {
  std::vector<std::string_view> parts;
  each_value(message, field, [&](uint64_t, std::string_view part) { parts.push_back(part); });
  return parts;
}

std::unique_ptr<arrow::util::Codec> codec_of(uint64_t kind) {
  using arrow::Compression;
  constexpr std::array kKinds{Compression::UNCOMPRESSED, Compression::GZIP, Compression::SNAPPY,
                              Compression::LZO,          Compression::LZ4,  Compression::ZSTD};
  arrow::util::GZipCodecOptions options;
  options.gzip_format = arrow::util::GZipFormat::DEFLATE;
  if (kind >= kKinds.size()) return nullptr;
  return arrow::util::Codec::Create(kKinds[kind], options).ValueOr(nullptr);
}

}  // namespace

// The numbers of fields and kinds are those of orc_proto.proto.
OrcSizes::OrcSizes(arrow::io::RandomAccessFile& file, std::string_view tail) : file_(file) {
  constexpr uint64_t kMostChunkBytes = 1 << 23;
  const std::string_view postscript = parts_of(tail, 1).at(0);
  codec_ = codec_of(number_in(postscript, 2));
  is_readable_ = codec_ || number_in(postscript, 2) == 0;
  chunk_bytes_ = std::min(number_in(postscript, 3, chunk_bytes_), kMostChunkBytes);
  const std::string_view footer = parts_of(tail, 2).at(0);
  for (const std::string_view stripe : parts_of(footer, 3)) {
    const uint64_t offset = number_in(stripe, 1);
    stripes_.push_back(
        {offset, offset + number_in(stripe, 2) + number_in(stripe, 3), number_in(stripe, 4)});
  }
  for (const std::string_view type : parts_of(footer, 4)) {
    Column& column = columns_.emplace_back(Column{number_in(type, 1)});
    for (std::string_view packed : parts_of(type, 2)) {
      while (!packed.empty()) column.children.push_back(take_number(packed));
    }
    for (const std::string_view name : parts_of(type, 3)) column.names.emplace_back(name);
  }
}

OrcSizes::~OrcSizes() = default;

OrcStream OrcSizes::open(uint64_t offset, uint64_t bytes) const {
  return {file_, {codec_.get(), chunk_bytes_}, offset, bytes};
}

std::vector<OrcSizes::Lengths> OrcSizes::find_lengths(const Stripe& stripe) const {
  constexpr size_t kMostFooterBytes = 64 << 20;
  constexpr uint64_t kLengthStream = 2;
  std::string footer;
  OrcStream source = open(stripe.footer_offset, stripe.footer_bytes);
  for (auto chunk = source.take_chunk(); !chunk.empty(); chunk = source.take_chunk()) {
    footer += chunk;
    if (footer.size() > kMostFooterBytes) throw std::runtime_error("a stripe's footer has no end");
  }
  std::vector<Lengths> found(columns_.size());
  uint64_t offset = stripe.offset;
  each_value(footer, 1, [&](uint64_t, std::string_view stream) {
    const uint64_t bytes = number_in(stream, 3);
    if (number_in(stream, 1) == kLengthStream) found.at(number_in(stream, 2)) = {offset, bytes};
    offset += bytes;
  });
  size_t column = 0;
  each_value(footer, 2, [&](uint64_t, std::string_view encoding) {
    Lengths& own = found.at(column++);
    own.encoding = number_in(encoding, 1);
    own.dictionary_size = number_in(encoding, 2);
  });
  return found;
}

// Of any so many neighbours. Nulls have no length, so a batch may begin anywhere, but it lies
// within two blocks of its size.
uint64_t OrcSizes::largest_sum(const Lengths& lengths, uint64_t count) const {
  OrcStream stream = open(lengths.offset, lengths.bytes);
  uint64_t largest = 0;
  uint64_t before = 0;
  uint64_t sum = 0;
  uint64_t taken = 0;
  while (largest < kCountless) {
    const std::span<const uint64_t> run = stream.take_run(lengths.encoding >= 2);
    if (run.empty()) return largest;
    for (const uint64_t length : run) {
      sum += std::min(length, kCountless);
      largest = std::max(largest, sum + (count > 1 ? before : 0));
      if (++taken < count) continue;
      before = std::exchange(sum, 0);
      taken = 0;
    }
  }
  return kCountless;
}

void OrcSizes::weigh(std::span<const Lengths> lengths, uint64_t column, uint64_t values,
                     Bytes& most) const {
  constexpr uint64_t kList = 10;
  constexpr uint64_t kMap = 11;
  const Column& own = columns_.at(column);
  const Lengths& stored = lengths[column];
  most.values = std::max(most.values, values * kValueBytes);
  if (own.kind == kList || own.kind == kMap) {
    values = largest_sum(stored, values);
  } else if (stored.encoding % 2 == 1) {
    const uint64_t longest = largest_sum(stored, 1);
    most = {std::max(most.dictionary, std::min(stored.dictionary_size, kCountless) * kValueBytes +
                                          largest_sum(stored, kCountless)),
            std::max(most.values, longest), std::max(most.spelled, values * longest)};
  } else {
    most.values = std::max(most.values, largest_sum(stored, values));
  }
  for (const uint64_t child : own.children) {
    if (child <= column) throw std::runtime_error("its types are not a tree");
    weigh(lengths, child, values, most);
  }
}

OrcSizes::Bytes OrcSizes::most_bytes(const Batch& batch) const {
  Bytes most;
  if (!is_readable_) return most;
  const std::vector<Lengths> lengths = find_lengths(stripes_.at(batch.stripe));
  const Column& root = columns_.at(0);
  for (size_t i = 0; i < root.names.size(); ++i) {
    if (std::ranges::count(batch.columns, root.names[i]) > 0)
      weigh(lengths, root.children.at(i), batch.rows, most);
  }
  return most;
}

}  // namespace flotilla::input::apache
