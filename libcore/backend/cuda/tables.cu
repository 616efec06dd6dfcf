// A model's tables in a GPU's memory, and a batch's way through them.
#include <utility>

#include "backend/cuda/optimize.cuh"
#include "backend/cuda/parts.h"
#include "backend/cuda/table.cuh"
#include "base/text.h"

namespace flotilla::backend::cuda {
namespace {

// One weight of a table's rows.
struct Element {
  Initializer initializer;
  uint64_t seed;
  size_t parameter;
  size_t index;  // Within the parameter.
  size_t size;   // Of the parameter, whose state starts at `state` in the row.
  size_t state;
};

// What never changes about a table.
struct Shape {
  const Element* elements;
  size_t width;
};

template <class T>
Array<T> upload(const Device& queue, const std::vector<T>& values) {
  Array<T> array(queue, values.size(), "the description of the tables");
  queue.transfer(array.data(), values.data(), values.size() * sizeof(T));
  return array;
}

// Kernels reach the indexes through memory, so a recording outlasts the tables' growth.
class CudaTables final : public GpuTables {
 public:
  CudaTables(const CudaDevice& device, const Layout& layout, const std::vector<size_t>& state_sizes,
             uint64_t seed)
      : columns_(layout.sparse_columns), widest_(layout.widest_row()) {
    counts_.reserve(device, layout.tables.size(), "the tables' sizes");
    indexes_.reserve(device, layout.tables.size(), "the description of the tables");
    column_tables_.resize(columns_);
    std::vector<Shape> shapes;
    for (const TableLayout& table : layout.tables) {
      std::vector<Element> elements;
      size_t floats = table.width;
      for (const size_t p : table.parameters) {
        const Parameter& parameter = layout.parameters[p];
        for (size_t i = 0; i < parameter.size(); ++i) {
          elements.push_back(
              {parameter.initializer, parameter.seed(seed), p, i, parameter.size(), floats});
        }
        floats += state_sizes[p];
      }
      for (const size_t column : table.columns)
        column_tables_[column] = static_cast<uint32_t>(tables_.size());
      shapes.push_back({elements_.emplace_back(upload(device, elements)).data(), table.width});
      tables_.emplace_back(table, floats, counts_.device() + tables_.size());
    }
    shapes_ = upload(device, shapes);
    table_of_column_ = upload(device, column_tables_);
    make_room(device, 1, {});
    device.finish();
  }

  void make_room(const Device& queue, size_t examples, std::span<const Item> items) override {
    arrivals_.assign(tables_.size(), 0);
    for (const Item& item : items) ++arrivals_[column_tables_[item.column]];
    grow(CudaDevice::of(queue),
         [&](size_t table) { return examples * tables_[table].columns() + arrivals_[table]; });
  }

  // The cells are sorted by slot. A row's place then follows from where its first cell stands.
  void find(const Device& any_queue, const Batch& batch, bool creates_rows) const override {
    const CudaDevice& queue = CudaDevice::of(any_queue);
    const size_t columns = columns_;
    const size_t widest = widest_;
    const TableIndex* indexes = indexes_.data();
    const Shape* shapes = shapes_.data();
    const uint32_t* table_of_column = table_of_column_.data();
    const size_t grid = batch.examples * columns;
    for_each(queue, batch.count(columns), 1, [=] __device__(size_t cell, size_t /*column*/) {
      const size_t column = cell < grid ? cell % columns : batch.cells.items[cell - grid].column;
      const TableIndex& index = indexes[table_of_column[column]];
      bool is_new = false;
      const uint32_t slot = cell >= grid || batch.present[cell] != 0
                                ? index.probe(batch.ids[cell], creates_rows, is_new)
                                : kNoSlot;
      batch.places[cell] = slot == kNoSlot ? 0 : static_cast<uint32_t>(index.first_slot + slot);
      if (!is_new) return;
      index.give_row(slot);
      const Shape shape = shapes[table_of_column[column]];
      float* row = index.row(slot);
      for (size_t i = 0; i < shape.width; ++i) {
        const Element& element = shape.elements[i];
        row[i] = element.initializer.value(element.seed, batch.ids[cell], element.index);
      }
    });
    queue.sort_cells(batch.cells, batch.count(columns));
    for_each(queue, batch.count(columns), 1, [=] __device__(size_t position, size_t /*column*/) {
      const uint32_t cell = batch.cells.order[position];
      const uint32_t start = batch.cells.starts[position];
      const uint32_t table =
          table_of_column[cell < grid ? cell % columns : batch.cells.items[cell - grid].column];
      const auto slot = static_cast<uint32_t>(batch.places[cell] - indexes[table].first_slot);
      batch.found[position] = {start == position ? indexes[table].row(slot) : nullptr, table};
      if (start != Cells::kMissing)
        batch.places[cell] = static_cast<uint32_t>((start + size_t{1}) * widest);
    });
    counts_.download(queue, 0, tables_.size());
  }

  void read(const Device& queue, const Batch& batch, float* rows) const override {
    const size_t widest = widest_;
    const Shape* shapes = shapes_.data();
    for_each(CudaDevice::of(queue), batch.count(columns_), widest,
             [=] __device__(size_t position, size_t i) {
               const Found found = batch.found[position];
               if (found.row != nullptr && i < shapes[found.table].width)
                 rows[(position + 1) * widest + i] = found.row[i];
             });
  }

  void update(const Device& queue, const Batch& batch, const float* d_rows,
              const optim::Update* updates, const uint32_t* veto) const override {
    const size_t widest = widest_;
    const Shape* shapes = shapes_.data();
    for_each(CudaDevice::of(queue), batch.count(columns_), widest,
             [=] __device__(size_t position, size_t i) {
               const Found found = batch.found[position];
               if (found.row == nullptr || i >= shapes[found.table].width || *veto != 0) return;
               const Element& element = shapes[found.table].elements[i];
               const optim::Update& u = updates[element.parameter];
               const size_t first = i - element.index;
               const Strip row{{found.row + first, found.row + element.state, element.size},
                               d_rows + (position + 1) * widest + first,
                               element.size};
               // A row's norms need its weights as they were, so one thread then takes all of it.
               const bool is_whole = u.needs_row_norms();
               if (is_whole && element.index > 0) return;
               const optim::Factors factors = is_whole ? row_factors(row, u) : u.factors;
               for (size_t at = element.index; at < (is_whole ? row.size : element.index + 1); ++at)
                 optimize(u, factors, row.gradient[at], {row.planes, row.planes, at});
             });
  }

  void measure(const Device& queue, const Batch& batch, const float* d_rows,
               const optim::Update* updates, float* squares) const override {
    const size_t widest = widest_;
    const Shape* shapes = shapes_.data();
    for_each(CudaDevice::of(queue), batch.count(columns_), 1,
             [=] __device__(size_t position, size_t /*column*/) {
               const Found found = batch.found[position];
               float sum = 0;
               for (size_t i = 0; found.row != nullptr && i < shapes[found.table].width; ++i) {
                 const optim::Update& u = updates[shapes[found.table].elements[i].parameter];
                 const float g = d_rows[(position + 1) * widest + i] * u.factors.gradient;
                 if (u.in_global_norm) sum += g * g;
               }
               squares[position] = sum;
             });
  }

  size_t row_count() const override { return row_count_; }
  size_t row_floats(size_t table) const override { return tables_[table].index.row_floats; }

  void put(const Device& any_queue, size_t table, std::span<const uint64_t> ids,
           std::span<const float> weights) override {
    if (ids.empty()) return;
    const CudaDevice& queue = CudaDevice::of(any_queue);
    grow(queue, [&](size_t other) { return other == table ? ids.size() : 0; });
    tables_[table].put(queue, ids, weights);
    counts_.download(queue, 0, tables_.size());
    queue.finish();
  }

  void get_all(const Device& queue, size_t table, size_t floats, const Visit& visit) override {
    tables_[table].get_all(CudaDevice::of(queue), floats, visit);
  }

 private:
  // `more(table)` is the most rows that may come to a table.
  template <class More>
  void grow(const CudaDevice& queue, const More& more) {
    queue.finish();
    bool grew = false;
    row_count_ = 0;
    for (size_t t = 0; t < tables_.size(); ++t) {
      row_count_ += counts_.host()[t];
      grew |= tables_[t].make_room(queue, counts_.host()[t] + more(t));
    }
    if (!grew) return;
    std::vector<TableIndex> indexes;
    size_t slots = 1;
    for (Table& table : tables_) {
      table.index.first_slot = std::exchange(slots, slots + table.index.capacity + 1);
      indexes.push_back(table.index);
    }
    if (slots >= UINT32_MAX) {
      refuse("the GPU's tables are full at " + counted(row_count_, "row") +
             "; set trainer.host_tables, or add pservers");
    }
    queue.transfer(indexes_.data(), indexes.data(), indexes.size() * sizeof(TableIndex));
  }

  const size_t columns_;
  const size_t widest_;
  std::vector<Table> tables_;
  size_t row_count_ = 0;
  Mirror<uint32_t> counts_;
  Array<TableIndex> indexes_;
  std::vector<Array<Element>> elements_;
  Array<Shape> shapes_;
  std::vector<uint32_t> column_tables_;
  Array<uint32_t> table_of_column_;  // The same on the device.
  std::vector<size_t> arrivals_;
};

}  // namespace

std::unique_ptr<GpuTables> make_tables(const CudaDevice& device, const Layout& layout,
                                       const std::vector<size_t>& state_sizes, uint64_t seed) {
  return std::make_unique<CudaTables>(device, layout, state_sizes, seed);
}

}  // namespace flotilla::backend::cuda
