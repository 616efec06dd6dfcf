#pragma once

#include "backend/cuda/table_index.cuh"
#include "backend/gpu.h"

namespace flotilla::backend::cuda {

// One table's memory, which the host grows between batches.
class Table {
 public:
  // `count` is where the device counts its rows.
  Table(TableLayout layout, size_t row_floats, uint32_t* count);

  size_t columns() const { return layout_.columns.size(); }

  // Whether it had to grow to hold so many. No kernel may be using the index.
  bool make_room(const CudaDevice& queue, size_t rows);
  // There must be room.
  void put(const CudaDevice& queue, std::span<const uint64_t> ids,
           std::span<const float> weights) const;
  void get_all(const CudaDevice& queue, size_t floats, const GpuTables::Visit& visit) const;

  TableIndex index;

 private:
  void grow_index(const CudaDevice& queue, size_t capacity, const std::string& what);
  void add_chunks(const CudaDevice& queue, size_t rows, const std::string& what);

  TableLayout layout_;
  Array<TableIndex::Key> keys_;
  Array<uint32_t> numbers_;
  std::vector<Array<float>> slabs_;
  std::vector<float*> chunks_;
  Array<float*> directory_;
};

}  // namespace flotilla::backend::cuda
