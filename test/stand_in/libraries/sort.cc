#include <algorithm>
#include <cstdint>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <utility>
#include <vector>

#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

namespace stand_in {
namespace {

size_t temp_bytes_for(const Sort& sort) {
  // CUB sorts a few items in one block, without temporary space.
  constexpr size_t kOneBlock = 2048;
  return sort.count <= kOneBlock ? 1 : sort.count * (sort.keys.item_bytes + sort.values.item_bytes);
}

// Whether the four arrays and the temporary space are in the device's memory, and apart.
bool has_room(const Sort& sort, const void* temp, int device) {
  const size_t key_bytes = sort.count * sort.keys.item_bytes;
  const size_t value_bytes = sort.count * sort.values.item_bytes;
  constexpr size_t kInputs = 2;
  const std::vector<std::pair<const void*, size_t>> ranges{{sort.keys.from, key_bytes},
                                                           {sort.values.from, value_bytes},
                                                           {sort.keys.to, key_bytes},
                                                           {sort.values.to, value_bytes},
                                                           {temp, temp_bytes_for(sort)}};
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto [start, bytes] = ranges[i];
    if (!is_reachable(start, bytes, device)) return false;
    for (size_t j = 0; i >= kInputs && j < i; ++j) {
      if (overlap(start, bytes, ranges[j].first, ranges[j].second)) return false;
    }
  }
  return true;
}

void run(const Sort& sort, void* temp) {
  for (const SortColumn& column : {sort.keys, sort.values}) {
    const size_t bytes = sort.count * column.item_bytes;
    if (!expose(column.from, bytes) || !expose(column.to, bytes)) return;
  }
  if (!expose(temp, temp_bytes_for(sort))) return;
  std::memset(temp, 0xFF, temp_bytes_for(sort));

  const auto* keys = static_cast<const char*>(sort.keys.from);
  const int bits = sort.end_bit - sort.begin_bit;
  std::vector<std::pair<uint64_t, size_t>> order(sort.count);
  for (size_t i = 0; i < sort.count; ++i) {
    uint64_t key = 0;
    std::memcpy(&key, keys + i * sort.keys.item_bytes, sort.keys.item_bytes);
    order[i] = {bits == 0 ? 0 : key >> sort.begin_bit << (64 - bits), i};
  }
  std::sort(order.begin(), order.end());
  for (const auto& [from, to, bytes] : {sort.keys, sort.values}) {
    for (size_t i = 0; i < sort.count; ++i) {
      std::memcpy(static_cast<char*>(to) + i * bytes,
                  static_cast<const char*>(from) + order[i].second * bytes, bytes);
    }
  }
}

}  // namespace

cudaError_t sort_pairs(void* temp, size_t& temp_bytes, const Sort& sort, cudaStream_t handle) {
  const Turn turn;
  if (const cudaError_t status = standing_error()) return status;
  // CUB takes an error that nobody cleared for a failure of its own question about the device.
  if (last_error() != cudaSuccess) return cudaErrorInvalidDevice;
  if (sort.begin_bit < 0 || sort.begin_bit > sort.end_bit ||
      std::cmp_greater(sort.end_bit, 8 * sort.keys.item_bytes)) {
    die(fmt::format("a sort by bits {} to {}", sort.begin_bit, sort.end_bit));
  }
  if (temp == nullptr) {
    temp_bytes = temp_bytes_for(sort);
    return cudaSuccess;
  }
  if (temp_bytes < temp_bytes_for(sort)) return cudaErrorInvalidValue;
  if (sort.count == 0) return cudaSuccess;
  if (!has_room(sort, temp, current_device())) {
    complain(
        fmt::format("the arrays for a sort of {} pairs overlap, are too short, or are not "
                    "on the current device",
                    sort.count));
    return cudaErrorInvalidValue;
  }
  return submit_kernel(stream_of(handle), [=] { run(sort, temp); });
}

}  // namespace stand_in
