// The kernels of embeddings.
#include "backend/cuda/launch.cuh"

namespace flotilla::backend::cuda {
namespace {

// The gradients of one row are added in tiles of this many cells, counted from its first. That
// spreads a hot id over threads, in an order that does not depend on where its row lies.
constexpr size_t kTileCells = 32;
constexpr uint32_t kNone = UINT32_MAX;

// A Lookup, with its fields on the device.
struct Fields {
  Fields(const CudaDevice& device, const Lookup& lookup)
      : cells(lookup.cells),
        grid(lookup.cells.examples * lookup.stride),
        stride(lookup.stride),
        count(lookup.fields.size()),
        dim(lookup.dim),
        step(lookup.summed ? 0 : lookup.dim) {
    std::vector<uint32_t> words(2 * count + stride, kNone);
    for (uint32_t f = 0; f < count; ++f) {
      words[f] = lookup.fields[f].column;
      words[count + f] = lookup.fields[f].offset;
      words[2 * count + lookup.fields[f].column] = f;
    }
    columns = device.constant<uint32_t>(words);
    offsets = columns + count;
    field_of_column = offsets + count;
  }

  __device__ Item item_of(size_t cell) const {
    return cell < grid
               ? Item{static_cast<uint32_t>(cell / stride), static_cast<uint32_t>(cell % stride), 1}
               : cells.items[cell - grid];
  }

  // Value i of a field, with the items of its cell added in their order.
  __device__ float value(const float* rows, size_t example, size_t field, size_t i) const {
    const size_t cell = (cells.first + example) * stride + columns[field];
    const auto cell_of = [&](size_t item) {
      return cells.items[item].example * stride + cells.items[item].column;
    };
    size_t first = 0;
    for (size_t last = cells.item_count; first < last;) {
      const size_t middle = (first + last) / 2;
      cell_of(middle) < cell ? first = middle + 1 : last = middle;
    }
    float sum = rows[size_t{cells.places[cell]} + offsets[field] + i];
    for (; first < cells.item_count && cell_of(first) == cell; ++first)
      sum +=
          cells.items[first].weight * rows[size_t{cells.places[grid + first]} + offsets[field] + i];
    return sum;
  }

  Cells cells;
  size_t grid;  // The cells before the items'.
  size_t stride;
  size_t count;
  size_t dim;
  size_t step;  // From one field to the next in the output.
  const uint32_t* columns = nullptr;
  const uint32_t* offsets = nullptr;
  const uint32_t* field_of_column = nullptr;
};

__device__ bool is_in_run(const Cells& cells, size_t count, size_t position, uint32_t start) {
  return position < count && cells.starts[position] == start;
}

// Where the run ends, or `limit` if that is sooner. With the end known, a loop's loads can overlap.
__device__ size_t run_end(const Cells& cells, size_t inside, size_t limit) {
  const uint32_t start = cells.starts[inside];
  if (!is_in_run(cells, limit, inside + 1, start)) return inside + 1;
  while (limit - inside > 1) {
    const size_t middle = (inside + limit) / 2;
    (cells.starts[middle] == start ? inside : limit) = middle;
  }
  return limit;
}

// Of the runs with several tiles, at most two have one that starts within the same kTileCells
// positions: a later tile of one run, and the first of the next.
__device__ size_t tile_number(size_t position, uint32_t start) {
  return 2 * (position / kTileCells) + (position == start ? 1 : 0);
}

}  // namespace

void CudaDevice::gather(const Lookup& lookup, const float* rows, Matrix out) const {
  const Fields fields(*this, lookup);
  if (lookup.summed) {
    return for_each(*this, out.rows, fields.dim, [=] __device__(size_t r, size_t i) {
      float sum = 0;
      for (size_t f = 0; f < fields.count; ++f) sum += fields.value(rows, r, f, i);
      out.row(r)[i] = sum;
    });
  }
  for_each(*this, out.rows, out.columns, [=] __device__(size_t r, size_t c) {
    out.row(r)[c] = fields.value(rows, r, c / fields.dim, c % fields.dim);
  });
}

// A run of cells with one row may hold columns or examples that this lookup does not read, or only
// such.
void CudaDevice::scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) const {
  const Fields fields(*this, lookup);
  const Cells cells = lookup.cells;
  const size_t count = fields.grid + cells.item_count;
  const size_t windows = (count + kTileCells - 1) / kTileCells;
  const Matrix tile_sums{scratch<float>(Scratch::kFirst, 2 * windows * fields.dim), 2 * windows,
                         fields.dim};
  auto* tile_offsets = scratch<uint32_t>(Scratch::kSecond, 2 * windows);

  for_each(*this, count, fields.dim, [=] __device__(size_t position, size_t i) {
    const uint32_t start = cells.starts[position];
    if (start == Cells::kMissing || (position - start) % kTileCells != 0) return;
    float sum = 0;
    uint32_t offset = kNone;
    const size_t end =
        run_end(cells, position, position + kTileCells < count ? position + kTileCells : count);
    for (size_t at = position; at < end; ++at) {
      const Item item = fields.item_of(cells.order[at]);
      const uint32_t field = fields.field_of_column[item.column];
      const size_t example = item.example - cells.first;  // It wraps if that is earlier.
      if (field == kNone || example >= d_out.rows) continue;
      sum += item.weight * d_out.row(example)[field * fields.step + i];
      offset = fields.offsets[field];
    }
    if (is_in_run(cells, count, start + kTileCells, start)) {
      tile_sums.row(tile_number(position, start))[i] = sum;
      if (i == 0) tile_offsets[tile_number(position, start)] = offset;
    } else if (offset != kNone) {
      d_rows[size_t{cells.places[cells.order[start]]} + offset + i] += sum;
    }
  });

  // A run of several tiles reaches the end of the window in which it starts.
  for_each(*this, count / kTileCells, fields.dim, [=] __device__(size_t window, size_t i) {
    const uint32_t start = cells.starts[(window + 1) * kTileCells - 1];
    if (start == Cells::kMissing || start < window * kTileCells ||
        !is_in_run(cells, count, start + kTileCells, start))
      return;
    float sum = 0;
    uint32_t offset = kNone;
    const size_t end = run_end(cells, start, count);
    for (size_t at = start; at < end; at += kTileCells) {
      sum += tile_sums.row(tile_number(at, start))[i];
      if (tile_offsets[tile_number(at, start)] != kNone)
        offset = tile_offsets[tile_number(at, start)];
    }
    if (offset != kNone) d_rows[size_t{cells.places[cells.order[start]]} + offset + i] += sum;
  });
}

}  // namespace flotilla::backend::cuda
