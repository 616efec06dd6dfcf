#include "train/batch.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace flotilla::train {

Packing::Packing(const Workplace& work, size_t capacity, size_t item_count) {
  const auto take = [&](size_t size) {
    constexpr size_t kAlignment = 256;
    return std::exchange(bytes, bytes + (size + kAlignment - 1) / kAlignment * kAlignment);
  };
  const graph::Signature& signature = work.graph.signature();
  const size_t count = capacity * work.layout.sparse_columns;
  const bool has_ids = work.gpu_tables() != nullptr;
  labels = take(capacity * signature.heads.size() * sizeof(float));
  weights = take(capacity * sizeof(float));
  seeds = take(work.training.draws() ? capacity * sizeof(uint32_t) : 0);
  dense = take(capacity * signature.dense_width * sizeof(float));
  present = take(has_ids ? count : 0);
  cells = take((count + item_count) * (has_ids ? sizeof(uint64_t) : sizeof(uint32_t)));
  items = take(item_count * sizeof(Item));
}

Batch::Batch(const Workplace& work, const data::Recipe& recipe, size_t capacity)
    : examples(recipe),
      packing(work, capacity),
      packs_ids(work.gpu_tables() != nullptr),
      has_seeds(work.training.draws() || (work.accelerators != nullptr && work.graph.draws())) {
  if (work.client != nullptr) keys.emplace(work.layout, work.client->shards());
  if (work.device.is_host()) return;
  packed.reserve(work.device, packing.bytes, "a batch", backend::Side::kHost);
}

// A row's seed does not depend on its lane or its batch.
void Batch::finish(uint64_t seed) {
  constexpr uint64_t kNoiseStream = 6;
  seeds.resize(has_seeds ? examples.size : 0);
  for (size_t r = 0; r < seeds.size(); ++r)
    seeds[r] = static_cast<uint32_t>(draw(draw(draw(seed, kNoiseStream), step), examples.rows[r]));
  if (keys) {
    keys->build(examples.size, examples.ids.data(), examples.present.data(), examples.all_items(),
                examples.item_ids.data());
  }
  if (packed.data() != nullptr && examples.item_count() == 0) pack();
}

void Batch::pack_with_items(const Workplace& work, size_t capacity) {
  packing = Packing(work, capacity, examples.item_count());
  packed.reserve(work.device, std::bit_ceil(packing.bytes), "a batch", backend::Side::kHost);
  pack();
}

void Batch::add_counts(const Workplace& work, float* d_rows) const {
  const size_t stride = work.layout.sparse_columns;
  if (stride == 0 || std::ranges::none_of(work.layout.tables, &TableLayout::has_counts)) return;
  const bool has_clicks = work.graph.signature().heads[0].loss == backend::Loss::kBinary;
  thread_local std::vector<size_t> widths;  // Of each column's table, or 0 if it does not count.
  widths.assign(stride, 0);
  for (const TableLayout& table : work.layout.tables) {
    for (const size_t column : table.columns) widths[column] = table.has_counts ? table.width : 0;
  }
  const uint32_t* place = keys->places();
  const auto add = [&](size_t example, size_t column) {
    if (const uint32_t row = *place++; row > 0 && widths[column] > 0) {
      float* counts = d_rows + row + widths[column] - kCountFloats;
      counts[0] += 1;
      counts[1] += has_clicks && examples.labels[example * examples.label_width] > 0.5F ? 1 : 0;
    }
  };
  for (size_t example = 0; example < examples.size; ++example) {
    for (size_t column = 0; column < stride; ++column) add(example, column);
  }
  for (const Item& item : examples.all_items()) add(item.example, item.column);
}

void Batch::pack() {
  const auto put = [&](size_t at, const auto* values, size_t count) {
    if (count > 0) std::memcpy(packed.data() + at, values, count * sizeof *values);
  };
  const size_t cells = examples.size * examples.sparse_width;
  put(packing.labels, examples.labels.data(), examples.size * examples.label_width);
  put(packing.weights, examples.weights.data(), examples.has_weights ? examples.size : 0);
  put(packing.seeds, seeds.data(), seeds.size());
  put(packing.dense, examples.dense.data(), examples.size * examples.dense_width);
  put(packing.items, examples.items.data(), examples.item_count());
  if (packs_ids) {
    put(packing.present, examples.present.data(), cells);
    put(packing.cells, examples.ids.data(), cells);
    put(packing.cells + cells * sizeof(uint64_t), examples.item_ids.data(), examples.item_count());
  } else if (keys) {
    put(packing.cells, keys->places(), cells + examples.item_count());
  }
}

}  // namespace flotilla::train
