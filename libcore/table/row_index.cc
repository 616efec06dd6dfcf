#include "table/row_index.h"

#include <algorithm>

#include "base/error.h"

namespace flotilla::table {

float* RowIndex::insert(uint64_t id, size_t floats, Arena& arena) {
  if (4 * (size_ + 1) > 3 * slots_.size()) grow();
  float* row = arena.allocate(kIdFloats + floats) + kIdFloats;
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
void RowIndex::grow() {
  constexpr size_t kAhead = 16;
  std::vector<uint64_t> old(std::max<size_t>(8, slots_.size() + slots_.size() / 2));
  old.swap(slots_);
  std::erase(old, 0);
  for (size_t i = 0; i < old.size(); ++i) {
    if (i + kAhead < old.size()) __builtin_prefetch(row_in(old[i + kAhead]) - kIdFloats);
    link(row_in(old[i]));
  }
}

}  // namespace flotilla::table
