#include "train/batch.h"

#include <cstring>

namespace flotilla::train {

Packing::Packing(const Workplace& work, size_t capacity) {
  const auto take = [&](size_t size) {
    constexpr size_t kAlignment = 256;
    return std::exchange(bytes, bytes + (size + kAlignment - 1) / kAlignment * kAlignment);
  };
  const size_t count = capacity * work.layout.sparse_columns;
  const bool has_ids = work.gpu_tables() != nullptr;
  labels = take(capacity * sizeof(float));
  dense = take(capacity * work.graph.signature().dense_width * sizeof(float));
  cells = take(count * (has_ids ? sizeof(uint64_t) : sizeof(uint32_t)));
  present = take(has_ids ? count : 0);
}

Batch::Batch(const Workplace& work, const data::DataOptions& options, size_t capacity)
    : examples(options), packing(work, capacity), packs_ids(work.gpu_tables() != nullptr) {
  if (work.client != nullptr) keys.emplace(work.layout, work.client->shards());
  if (work.device.is_host()) return;
  packed.reserve(work.device, packing.bytes, "a batch", backend::Side::kHost);
}

void Batch::finish() {
  if (keys) keys->build(examples.size, examples.ids.data(), examples.present.data());
  if (packed.data() == nullptr) return;
  const auto pack = [&](size_t at, const auto* values, size_t width) {
    const size_t bytes = examples.size * width * sizeof *values;
    if (bytes > 0) std::memcpy(packed.data() + at, values, bytes);
  };
  pack(packing.labels, examples.labels.data(), 1);
  pack(packing.dense, examples.dense.data(), examples.dense_width);
  if (packs_ids) {
    pack(packing.cells, examples.ids.data(), examples.sparse_width);
    pack(packing.present, examples.present.data(), examples.sparse_width);
  } else if (keys) {
    pack(packing.cells, keys->places(), examples.sparse_width);
  }
}

}  // namespace flotilla::train
