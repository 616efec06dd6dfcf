#include "table/piece.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace flotilla::table {
namespace {

using Kind = PieceHeader::Kind;

constexpr size_t kUsualBytes = 1 << 20;

uint64_t id_count(const PieceHeader& header) {
  return header.kind == Kind::kRows ? header.count : 0;
}

Piece parts_of(const PieceHeader& header, std::byte* bytes) {
  auto* ids = reinterpret_cast<uint64_t*>(bytes + sizeof header);
  return {header,
          {ids, id_count(header)},
          {reinterpret_cast<float*>(ids + id_count(header)), size_t{header.count} * header.floats}};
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
  if (header.bytes() != bytes.size() || header.kind > Kind::kLaneBlock) {
    throw InputError("a piece of it is malformed");
  }
  return parts_of(header, bytes.data());
}

void Piece::require(size_t floats, size_t count) const {
  if (header.floats != floats || header.count != count) {
    throw InputError("a piece of it belongs to another model or optimizer");
  }
}

size_t piece_rows(size_t row_floats) {
  return std::max<size_t>(1, kUsualBytes / (sizeof(uint64_t) + row_floats * sizeof(float)));
}

uint64_t max_piece_bytes(const Layout& layout) {
  const uint64_t row =
      sizeof(uint64_t) + (1 + optim::kMostPlanes) * layout.widest_row() * sizeof(float);
  return sizeof(PieceHeader) + sizeof(float) + std::max<uint64_t>(kUsualBytes, row);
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

std::span<const std::byte> PieceCodec::pack_rows(size_t table, std::span<const float* const> rows) {
  const Piece piece = Piece::make({.number = static_cast<uint32_t>(table),
                                   .count = static_cast<uint32_t>(rows.size()),
                                   .floats = static_cast<uint32_t>(row_floats_[table])},
                                  bytes_);
  float* to = piece.values.data();
  for (size_t i = 0; i < rows.size(); ++i) {
    piece.ids[i] = RowIndex::id_of(rows[i]);
    for (const Run run : runs_[table]) to = std::copy_n(rows[i] + run.offset, run.size, to);
  }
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

void PieceCodec::absorb(const Piece& piece, const ShardSet& shards) {
  const size_t number = piece.header.number;
  if (piece.header.kind == Kind::kBlock) {
    DenseStore& dense = store_.dense();
    const std::optional<size_t> block = dense.find(number, piece.header.offset);
    if (!block || !shards[dense.blocks()[*block].shard]) return;
    const size_t size = dense.blocks()[*block].size;
    piece.require(1 + dense.state(*block).size() / size, size);
    std::ranges::copy(piece.values.first(size), dense.weights(*block).begin());
    std::ranges::copy(piece.values.subspan(size), dense.state(*block).begin());
    return;
  }
  if (piece.header.kind != Kind::kRows || !store_.has_tables()) return;
  piece.require(number < runs_.size() ? row_floats_[number] : SIZE_MAX, piece.ids.size());
  ids_.clear();
  sources_.clear();
  for (size_t i = 0; i < piece.ids.size(); ++i) {
    if (!shards[shard_of(piece.ids[i])]) continue;
    ids_.push_back(piece.ids[i]);
    sources_.push_back(&piece.values[i * row_floats_[number]]);
  }
  std::vector<uint32_t> counts(number + 1);
  counts.back() = static_cast<uint32_t>(ids_.size());
  found_.resize(ids_.size());
  store_.read_rows({counts, ids_}, Store::Unknown::kCreateBlank, nullptr, found_.data(), 0);
  for (size_t i = 0; i < ids_.size(); ++i) {
    const float* from = sources_[i];
    for (const Run run : runs_[number]) {
      std::copy_n(from, run.size, found_[i] + run.offset);
      from += run.size;
    }
  }
}

}  // namespace flotilla::table
