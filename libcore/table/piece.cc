#include "table/piece.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace flotilla::table {
namespace {

using Kind = PieceHeader::Kind;

constexpr size_t kUsualBytes = 1 << 20;

uint64_t id_count(const PieceHeader& header) {
  return header.has_ids() ? header.count : 0;
}

Piece parts_of(const PieceHeader& header, std::byte* bytes) {
  auto* ids = reinterpret_cast<uint64_t*>(bytes + sizeof header);
  return {header,
          {ids, id_count(header)},
          {reinterpret_cast<float*>(ids + id_count(header)), size_t{header.count} * header.floats}};
}

// The period in the low half, and the sightings above it.
void pack_mark(Mark mark, float* to) {
  const uint32_t word = mark.period | uint32_t{mark.sightings} << 16;
  std::memcpy(to, &word, sizeof word);
}

Mark unpack_mark(const float* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return {static_cast<uint16_t>(word), static_cast<uint8_t>(word >> 16)};
}

}  // namespace

uint64_t PieceHeader::bytes() const {
  const uint64_t values = std::min(uint64_t{count} * floats, uint64_t{1} << 60);
  return sizeof *this + (id_count(*this) + (values + 1) / 2) * sizeof(uint64_t);
}

Piece Piece::make(const PieceHeader& header, Buffer<std::byte>& bytes) {
  bytes.reset(header.bytes());
  std::ranges::fill(bytes.span().last(sizeof(float)), std::byte{0});
  std::memcpy(bytes.data(), &header, sizeof header);
  return parts_of(header, bytes.data());
}

Piece Piece::view(std::span<std::byte> bytes) {
  PieceHeader header;
  if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
  if (header.bytes() != bytes.size() || header.kind > Kind::kZeroed) {
    throw InputError("a piece of it is malformed");
  }
  return parts_of(header, bytes.data());
}

void Piece::require(size_t floats, size_t count) const {
  if (header.row_floats() != floats || header.count != count) {
    throw InputError("a piece of it belongs to another model or optimizer");
  }
}

size_t piece_rows(size_t row_floats) {
  return std::max<size_t>(1, kUsualBytes / (sizeof(uint64_t) + row_floats * sizeof(float)));
}

uint64_t max_piece_bytes(const Layout& layout) {
  const uint64_t row =
      sizeof(uint64_t) + (1 + optim::kMostPlanes) * layout.widest_row() * sizeof(float);
  return sizeof(PieceHeader) + 2 * sizeof(float) + std::max<uint64_t>(kUsualBytes, row);
}

PieceCodec::PieceCodec(Store& store) : store_(store) {
  for (const TableLayout& table : store.layout().tables) {
    std::vector<Run>& runs = runs_.emplace_back(1, Run{0, table.width});
    size_t& floats = row_floats_.emplace_back(table.width);
    for (const size_t p : table.parameters) {
      for (const Run run : store.state_runs(p)) {
        join_run(runs, run);
        floats += run.size;
      }
    }
  }
}

size_t PieceCodec::most_rows(size_t index) const {
  return piece_rows(index < row_floats_.size() ? row_floats_[index] + 1 : 1);
}

std::span<const std::byte> PieceCodec::pack_rows(size_t index, std::span<const float* const> rows) {
  const RowFormat& format = store_.format(index);
  const bool has_rows = index < runs_.size();
  const Kind kind = format.has_mark ? Kind::kMarkedRows : Kind::kRows;
  const size_t floats = (has_rows ? row_floats_[index] : 0) + (format.has_mark ? 1 : 0);
  const Piece piece = Piece::make({.kind = has_rows ? kind : Kind::kCandidates,
                                   .number = static_cast<uint32_t>(store_.table_of(index)),
                                   .count = static_cast<uint32_t>(rows.size()),
                                   .floats = static_cast<uint32_t>(floats)},
                                  bytes_);
  wide_.resize(format.whole);
  float* to = piece.values.data();
  for (size_t i = 0; i < rows.size(); ++i) {
    piece.ids[i] = RowIndex::id_of(rows[i]);
    if (format.is_narrow()) format.widen(rows[i], format.whole, wide_.data());
    const float* wide = format.is_narrow() ? wide_.data() : rows[i];
    for (size_t r = 0; has_rows && r < runs_[index].size(); ++r)
      to = std::copy_n(wide + runs_[index][r].offset, runs_[index][r].size, to);
    if (format.has_mark) pack_mark(format.mark(rows[i]), to++);
  }
  return bytes_.span();
}

std::span<const std::byte> PieceCodec::pack_ids(Kind kind, size_t table,
                                                std::span<const uint64_t> ids) {
  const Piece piece = Piece::make(
      {kind, static_cast<uint32_t>(table), 0, static_cast<uint32_t>(ids.size()), 0}, bytes_);
  std::ranges::copy(ids, piece.ids.begin());
  return bytes_.span();
}

std::span<const std::byte> PieceCodec::pack_block(size_t block) {
  const Block& own = store_.dense().blocks()[block];
  const std::span<float> state = store_.dense().state(block);
  const Piece piece = Piece::make(
      {Kind::kBlock, static_cast<uint32_t>(own.parameter), own.offset,
       static_cast<uint32_t>(own.size), static_cast<uint32_t>(1 + state.size() / own.size)},
      bytes_);
  std::ranges::copy(state,
                    std::ranges::copy(store_.dense().weights(block), piece.values.begin()).out);
  return bytes_.span();
}

void PieceCodec::absorb_block(const Piece& piece, const ShardSet& shards) {
  DenseStore& dense = store_.dense();
  const std::optional<size_t> block = dense.find(piece.header.number, piece.header.offset);
  if (!block || !shards[dense.blocks()[*block].shard]) return;
  const size_t size = dense.blocks()[*block].size;
  piece.require(1 + dense.state(*block).size() / size, size);
  std::ranges::copy(piece.values.first(size), dense.weights(*block).begin());
  std::ranges::copy(piece.values.subspan(size), dense.state(*block).begin());
}

void PieceCodec::absorb(const Piece& piece, const ShardSet& shards) {
  const PieceHeader& header = piece.header;
  if (header.kind == Kind::kBlock) return absorb_block(piece, shards);
  if (!header.has_ids() || !store_.has_tables()) return;
  if (header.kind == Kind::kZeroed) return store_.set_zeroed(piece.ids);
  const size_t table = header.number;
  const size_t others = header.kind == Kind::kCandidates ? 1 : 0;
  piece.require(table >= runs_.size() ? SIZE_MAX
                : header.has_rows()   ? row_floats_[table]
                                      : others,
                piece.ids.size());
  ids_.clear();
  sources_.clear();
  for (size_t i = 0; i < piece.ids.size(); ++i) {
    if (!shards[shard_of(piece.ids[i])]) continue;
    ids_.push_back(piece.ids[i]);
    sources_.push_back(piece.values.data() + i * header.floats);
  }
  if (header.kind == Kind::kRemoved) return store_.remove(table, ids_);
  if (header.kind == Kind::kCandidates) {
    std::vector<Mark> marks(ids_.size());
    std::ranges::transform(sources_, marks.begin(), unpack_mark);
    return store_.put_candidates(table, ids_, marks);
  }
  store_.edit_rows(
      table, ids_, Store::Unknown::kCreateBlank, [&](size_t i, float* row, Mark& mark) {
        const float* from = sources_[i];
        for (const Run run : runs_[table])
          std::copy_n(std::exchange(from, from + run.size), run.size, row + run.offset);
        if (header.kind == Kind::kMarkedRows) mark.period = unpack_mark(from).period;
      });
}

}  // namespace flotilla::table
