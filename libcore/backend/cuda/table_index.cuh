// One table's hash index and rows, as kernels see them.
#pragma once

#include "backend/cuda/launch.cuh"
#include "base/hash.h"

namespace flotilla::backend::cuda {

inline constexpr size_t kChunkRows = 1024;
inline constexpr uint32_t kNoSlot = UINT32_MAX;

// Open addressing, never more than half full. A key of 0 is an empty slot, so the id 0 has a slot
// of its own after the others. A slot holds a row's number, and rows lie in chunks that never move.
struct TableIndex {
  using Key = unsigned long long;

  // The id's slot, or kNoSlot if it has none and `inserts` is false.
  __device__ uint32_t probe(uint64_t id, bool inserts, bool& is_new) const {
    const Key key = id == 0 ? 1 : id;
    for (size_t at = id == 0 ? capacity : mix(id) & (capacity - 1);;
         at = (at + 1) & (capacity - 1)) {
      Key there = *static_cast<volatile Key*>(keys + at);
      if (there == 0 && !inserts) return kNoSlot;
      if (there == 0) there = atomicCAS(keys + at, Key{0}, key);
      is_new = there == 0;
      if (is_new || there == key) return static_cast<uint32_t>(at);
    }
  }

  // Gives a slot that this thread has just taken a row of zeros.
  __device__ void give_row(uint32_t slot) const { numbers[slot] = atomicAdd(count, 1U); }

  // Other threads may ask only in a later kernel than the one that gave the row.
  __device__ float* row(uint32_t slot) const {
    return chunks[numbers[slot] / kChunkRows] + numbers[slot] % kChunkRows * row_floats;
  }

  __device__ uint64_t id_in(size_t slot) const { return slot == capacity ? 0 : keys[slot]; }

  Key* keys = nullptr;
  uint32_t* numbers = nullptr;
  size_t capacity = 0;    // A power of two.
  size_t first_slot = 0;  // Slots are numbered through all tables, from 1.
  uint32_t* count = nullptr;
  float* const* chunks = nullptr;
  size_t row_floats = 0;  // Weights, then state.
};

}  // namespace flotilla::backend::cuda
