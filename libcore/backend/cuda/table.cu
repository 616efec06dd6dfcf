#include "backend/cuda/table.cuh"

#include <bit>

#include "base/text.h"

namespace flotilla::backend::cuda {
namespace {

constexpr size_t kSlotsAtOnce = 1 << 16;  // When rows move to the host.

using Scratch = CudaDevice::Scratch;

void rehash(const CudaDevice& queue, TableIndex from, TableIndex to) {
  for_each(queue, from.capacity + 1, 1, [=] __device__(size_t slot, size_t /*column*/) {
    bool is_new = false;
    if (from.keys[slot] != 0)
      to.numbers[to.probe(from.id_in(slot), true, is_new)] = from.numbers[slot];
  });
}

// Lists the rows in as many slots from `first` on as `rows` has room for, in any order.
void list_rows(const CudaDevice& queue, TableIndex index, size_t first, uint64_t* ids, Matrix rows,
               uint32_t* count) {
  for_each(queue, std::min(rows.rows, index.capacity + 1 - first), 1,
           [=] __device__(size_t at, size_t /*column*/) {
             const auto slot = static_cast<uint32_t>(first + at);
             if (index.keys[slot] == 0) return;
             const uint32_t r = atomicAdd(count, 1U);
             ids[r] = index.id_in(slot);
             for (size_t i = 0; i < rows.columns; ++i) rows.row(r)[i] = index.row(slot)[i];
           });
}

}  // namespace

Table::Table(TableLayout layout, size_t row_floats, uint32_t* count)
    : index{.count = count, .row_floats = row_floats}, layout_(std::move(layout)) {}

bool Table::make_room(const CudaDevice& queue, size_t rows) {
  const bool lacks_slots = 2 * rows > index.capacity;
  const bool lacks_rows = rows > chunks_.size() * kChunkRows;
  if (!lacks_slots && !lacks_rows) return false;
  const std::string what = "the table " + quote(layout_.name) + " to grow to " +
                           counted(rows, "row") + " of " +
                           counted(index.row_floats * sizeof(float), "byte");
  if (lacks_slots) grow_index(queue, std::bit_ceil(2 * rows), what);
  if (lacks_rows) add_chunks(queue, rows, what);
  return true;
}

void Table::grow_index(const CudaDevice& queue, size_t capacity, const std::string& what) {
  const TableIndex old = index;
  Array<TableIndex::Key> keys(queue, capacity + 1, what);
  Array<uint32_t> numbers(queue, capacity + 1, what);
  index.keys = keys.data();
  index.numbers = numbers.data();
  index.capacity = capacity;
  if (old.keys != nullptr) rehash(queue, old, index);
  queue.finish();
  keys_ = std::move(keys);
  numbers_ = std::move(numbers);
}

void Table::add_chunks(const CudaDevice& queue, size_t rows, const std::string& what) {
  const size_t count =
      std::max((rows + kChunkRows - 1) / kChunkRows - chunks_.size(), chunks_.size() / 8);
  const size_t floats = kChunkRows * index.row_floats;
  float* slab = slabs_.emplace_back(queue, count * floats, what).data();
  for (size_t i = 0; i < count; ++i) chunks_.push_back(slab + i * floats);
  directory_.reserve(queue, std::bit_ceil(chunks_.size()), what);
  queue.transfer(directory_.data(), chunks_.data(), chunks_.size() * sizeof(float*));
  index.chunks = directory_.data();
}

void Table::put(const CudaDevice& queue, std::span<const uint64_t> ids,
                std::span<const float> weights) const {
  auto* given = queue.scratch<uint64_t>(Scratch::kFirst, ids.size());
  const Matrix rows{queue.scratch<float>(Scratch::kSecond, weights.size()), ids.size(),
                    weights.size() / ids.size()};
  queue.transfer(given, ids.data(), ids.size_bytes());
  queue.transfer(rows.data, weights.data(), weights.size_bytes());
  const TableIndex into = index;
  for_each(queue, rows.rows, 1, [=] __device__(size_t r, size_t /*column*/) {
    bool is_new = false;
    const uint32_t slot = into.probe(given[r], true, is_new);
    if (is_new) into.give_row(slot);
    for (size_t i = 0; i < rows.columns; ++i) into.row(slot)[i] = rows.row(r)[i];
  });
}

void Table::get_all(const CudaDevice& queue, size_t floats, const GpuTables::Visit& visit) const {
  const size_t piece = std::min(kSlotsAtOnce, index.capacity + 1);
  auto* listed = queue.scratch<uint64_t>(Scratch::kFirst, piece);
  const Matrix rows{queue.scratch<float>(Scratch::kSecond, piece * floats), piece, floats};
  auto* tally = queue.scratch<uint32_t>(Scratch::kThird, 1);
  for (size_t first = 0; first <= index.capacity; first += piece) {
    uint32_t count = 0;
    queue.transfer(tally, &count, sizeof count);
    list_rows(queue, index, first, listed, rows, tally);
    queue.transfer(&count, tally, sizeof count);
    queue.finish();
    std::vector<uint64_t> ids(count);
    std::vector<float> weights(count * floats);
    queue.transfer(ids.data(), listed, ids.size() * sizeof(uint64_t));
    queue.transfer(weights.data(), rows.data, weights.size() * sizeof(float));
    queue.finish();
    visit({ids.data(), ids.size()}, {weights.data(), weights.size()});
  }
}

}  // namespace flotilla::backend::cuda
