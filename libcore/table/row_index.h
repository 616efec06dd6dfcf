#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/hash.h"
#include "base/prefetch.h"
#include "table/arena.h"

namespace flotilla::table {

// Finds the rows of one shard of one table by id.
//
// A row lies in an arena, just after its id, and never moves. The index is an open-addressed array
// of 8-byte slots: a 48-bit address, and 16 bits of the hash that spare most false visits to a
// row. An empty slot is zero, so no id is reserved. Growing rewrites this one index only.
class RowIndex {
 public:
  static uint64_t id_of(const float* row) {
    uint64_t id = 0;
    std::memcpy(&id, row - kIdFloats, sizeof id);
    return id;
  }

  float* find(uint64_t id) const {
    if (slots_.empty()) return nullptr;
    const uint64_t hash = mix(id);
    for (size_t at = home(hash); slots_[at] != 0; at = next(at)) {
      if (has_tag(slots_[at], hash) && id_of(row_in(slots_[at])) == id) return row_in(slots_[at]);
    }
    return nullptr;
  }

  // A new row of zeros, for an id that has none. An index always gets the same arena.
  float* insert(uint64_t id, size_t floats, Arena& arena);

  // The two stages of fetching what `find(id)` will read.
  void prefetch_slot(uint64_t id) const { prefetch(slots_.data() + home(mix(id))); }
  void prefetch_row(uint64_t id) const {
    if (slots_.empty()) return;
    const uint64_t hash = mix(id);
    size_t at = home(hash);
    while (slots_[at] != 0 && !has_tag(slots_[at], hash)) at = next(at);
    if (slots_[at] == 0) return;
    prefetch(row_in(slots_[at]) - kIdFloats);
    prefetch(row_in(slots_[at]) + 16 - kIdFloats);
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const uint64_t slot : slots_) {
      if (slot != 0) visit(row_in(slot));
    }
  }

  size_t size() const { return size_; }

 private:
  static constexpr size_t kIdFloats = 2;
  static constexpr uint64_t kAddressMask = (uint64_t{1} << 48) - 1;

  // The hash's top byte chose the shard. Bits 0 to 31 choose the slot, and 32 to 47 are the tag.
  size_t home(uint64_t hash) const { return ((hash & 0xFFFFFFFF) * slots_.size()) >> 32; }
  size_t next(size_t at) const { return at + 1 == slots_.size() ? 0 : at + 1; }
  static uint64_t tag(uint64_t hash) { return (hash << 16) & ~kAddressMask; }
  static bool has_tag(uint64_t slot, uint64_t hash) { return (slot & ~kAddressMask) == tag(hash); }
  static float* row_in(uint64_t slot) {
    return reinterpret_cast<float*>(slot & kAddressMask);  // NOLINT(performance-no-int-to-ptr)
  }
  void link(const float* row);
  void grow(Arena& arena);

  std::span<uint64_t> slots_;
  size_t size_ = 0;
};

}  // namespace flotilla::table
