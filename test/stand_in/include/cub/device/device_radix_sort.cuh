// CUB's stable sort of pairs, for unsigned keys.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <type_traits>

namespace stand_in {

struct SortColumn {
  const void* from;
  void* to;
  size_t item_bytes;
};

struct Sort {
  SortColumn keys, values;
  size_t count;
  int begin_bit, end_bit;
};

cudaError_t sort_pairs(void* temp, size_t& temp_bytes, const Sort& sort, cudaStream_t stream);

}  // namespace stand_in

namespace cub {

struct DeviceRadixSort {
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* temp, size_t& temp_bytes, const Key* keys, Key* sorted_keys,
                               const Value* values, Value* sorted_values, Count count,
                               int begin_bit = 0, int end_bit = sizeof(Key) * 8,
                               cudaStream_t stream = nullptr) {
    static_assert(std::is_unsigned_v<Key>, "the stand-in sorts only unsigned keys");
    const stand_in::Sort sort{{keys, sorted_keys, sizeof(Key)},
                              {values, sorted_values, sizeof(Value)},
                              static_cast<size_t>(count),
                              begin_bit,
                              end_bit};
    return stand_in::sort_pairs(temp, temp_bytes, sort, stream);
  }
};

}  // namespace cub
