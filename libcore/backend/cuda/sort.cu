// The one file that knows CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "backend/cuda/launch.cuh"

namespace flotilla::backend::cuda {

// The sort is stable, so the cells of one row stay in the order of their examples.
void CudaDevice::sort_cells(const Cells& cells, size_t count) const {
  if (count == 0) return;
  uint32_t* numbers = cells.starts;  // Until the starts themselves are known.
  auto* sorted = scratch<uint32_t>(Scratch::kFirst, count);
  for_each(*this, count, 1, [=] __device__(size_t cell, size_t /*column*/) {
    numbers[cell] = static_cast<uint32_t>(cell);
  });

  size_t bytes = 0;
  const auto sort = [&](void* room) {
    check(cub::DeviceRadixSort::SortPairs(room, bytes, cells.places, sorted, numbers, cells.order,
                                          static_cast<uint32_t>(count), 0, 32, stream()),
          "sort");
  };
  sort(nullptr);
  sort(scratch<std::byte>(Scratch::kSecond, bytes));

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
