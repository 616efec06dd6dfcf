// The one file that knows CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "backend/cuda/launch.cuh"

namespace flotilla::backend::cuda {

namespace {

// Sets `order` to the positions of the keys as they are sorted, and spoils `numbers`. It is stable.
void sort_keys(const CudaDevice& device, const uint32_t* keys, size_t count, uint32_t* sorted,
               uint32_t* numbers, uint32_t* order) {
  for_each(device, count, 1,
           [=] __device__(size_t i, size_t /*column*/) { numbers[i] = static_cast<uint32_t>(i); });
  size_t bytes = 0;
  const auto sort = [&](void* room) {
    check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, sorted, numbers, order,
                                          static_cast<uint32_t>(count), 0, 32, device.stream()),
          "sort");
  };
  sort(nullptr);
  sort(device.scratch<std::byte>(CudaDevice::Scratch::kSecond, bytes));
}

}  // namespace

void CudaDevice::take_largest(std::span<float> values, float* companions,
                              std::span<Entry> out) const {
  const size_t count = values.size();
  float* data = values.data();
  Entry* entries = out.data();
  auto* keys = scratch<uint32_t>(Scratch::kFirst, 4 * count);
  uint32_t* order = keys + count;
  for_each(*this, count, 1, [=] __device__(size_t i, size_t /*column*/) {
    keys[i] = ~__float_as_uint(fabsf(data[i]));
  });
  sort_keys(*this, keys, count, keys + 2 * count, keys + 3 * count, order);
  for_each(*this, out.size(), 1, [=] __device__(size_t i, size_t /*column*/) {
    entries[i] = {order[i], data[order[i]]};
    data[order[i]] = companions[order[i]] = 0;
  });
}

// The cells of one row stay in the order of their examples.
void CudaDevice::sort_cells(const Cells& cells, size_t count) const {
  if (count == 0) return;
  uint32_t* numbers = cells.starts;  // Until the starts themselves are known.
  auto* sorted = scratch<uint32_t>(Scratch::kFirst, count);
  sort_keys(*this, cells.places, count, sorted, numbers, cells.order);
  for_each(*this, count, 1, [=] __device__(size_t position, size_t /*column*/) {
    size_t first = 0;
    for (size_t last = position; first < last;) {
      const size_t middle = (first + last) / 2;
      if (sorted[middle] < sorted[position]) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    numbers[position] = sorted[position] == 0 ? Cells::kMissing : static_cast<uint32_t>(first);
  });
}

}  // namespace flotilla::backend::cuda
