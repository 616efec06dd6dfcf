#include "table/row_index.h"

#include <algorithm>

#include "base/error.h"

namespace flotilla::table {

float* RowIndex::insert(uint64_t id, size_t floats, Arena& arena) {
  if (4 * (size_ + 1) > 3 * slots_.size()) grow(arena);
  float* row = arena.allocate_row(kIdFloats + floats) + kIdFloats;
  std::memcpy(row - kIdFloats, &id, sizeof id);
  link(row);
  ++size_;
  return row;
}

void RowIndex::link(const float* row) {
  const auto address = reinterpret_cast<uint64_t>(row);
  invariant(address <= kAddressMask);
  const uint64_t hash = mix(id_of(row));
  size_t at = home(hash);
  while (slots_[at] != 0) at = next(at);
  slots_[at] = address | tag(hash);
}

// By half, so that slots cost between 11 and 16 bytes a row.
void RowIndex::grow(Arena& arena) {
  constexpr size_t kAhead = 16;
  const std::span<uint64_t> old = slots_;
  slots_ = arena.allocate_slots(std::max<size_t>(8, old.size() + old.size() / 2));
  const std::span<uint64_t> used(old.begin(), std::remove(old.begin(), old.end(), 0));
  for (size_t i = 0; i < used.size(); ++i) {
    if (i + kAhead < used.size()) prefetch(row_in(used[i + kAhead]) - kIdFloats);
    link(row_in(used[i]));
  }
  arena.recycle(old);
}

}  // namespace flotilla::table
