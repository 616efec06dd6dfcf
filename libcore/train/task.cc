#include "train/task.h"

#include <utility>

namespace flotilla::train {

Task::Task(const Workplace& work, size_t capacity, bool trains)
    : work_(work), capacity_(capacity), trains_(trains) {
  const backend::Device& device = work.device;
  const Layout& layout = work.layout;
  loss.reserve(device, 1, "the loss");
  if (trains) {
    d_weights.reserve(device, layout.dense_size, "the gradient of the dense weights",
                      !layout.dense_runs(Home::kShards).empty());
  } else {
    scores.reserve(device, capacity * work.graph.signature().outputs, "a batch's scores");
  }
  if (device.is_host()) return;

  if (row_floats() > UINT32_MAX) {
    throw InputError(
        "a GPU's batch of {} rows needs over 16 GiB of embeddings; lower trainer.batch_size",
        capacity);
  }
  const size_t cells = capacity * layout.sparse_columns;
  packed_.reserve(device, Packing(work, capacity).bytes, "a batch");
  order_.reserve(device, cells, "a batch's cells");
  starts_.reserve(device, cells, "a batch's cells");
  if (work.gpu_tables() != nullptr) {
    places_.reserve(device, cells, "a batch's cells");
    found_.reserve(device, cells, "a batch's cells");
  }
  reserve_rows();
}

size_t Task::row_floats() const {
  if (work_.device.is_host()) return batch_->keys ? batch_->keys->row_floats() : 0;
  return (capacity_ * work_.layout.sparse_columns + 1) * work_.layout.widest_row();
}

// The row of zeros at the start is never written.
void Task::reserve_rows() {
  const bool travel = work_.gpu_tables() == nullptr;
  rows.reserve(work_.device, row_floats(), "a batch's table rows", travel);
  if (trains_)
    d_rows.reserve(work_.device, row_floats(), "the gradient of a batch's table rows", travel);
}

void Task::load(std::unique_ptr<Batch> batch, const backend::Device& queue) {
  batch_ = std::move(batch);
  if (queue.is_host()) return reserve_rows();
  backend::GpuTables* tables = work_.gpu_tables();
  if (tables != nullptr && trains_) tables->make_room(queue, batch_->examples.size);
  queue.transfer(packed_.data(), batch_->packed.data(), batch_->packing.bytes);
  const auto work = [&] {
    if (tables != nullptr) return tables->find(queue, lookups(), trains_);
    if (trains_) queue.sort_cells(cells(), batch_->examples.size * work_.layout.sparse_columns);
  };
  replay(queue, loading_, std::cref(work));
}

void Task::replay(const backend::Device& queue, backend::Recording& recording,
                  const std::function<void()>& work) const {
  batch_->examples.size == capacity_ ? queue.replay(recording, work) : work();
}

backend::Cells Task::cells() const {
  if (work_.device.is_host()) return {batch_->keys ? batch_->keys->places() : nullptr};
  return {batch_->packs_ids ? places_.data() : packed<uint32_t>(batch_->packing.cells),
          order_.data(), starts_.data()};
}

graph::Feed Task::feed(const float* weights) const {
  const data::Examples& examples = batch_->examples;
  const bool on_host = work_.device.is_host();
  return {.examples = examples.size,
          .dense_input = on_host ? examples.dense.data() : packed<float>(batch_->packing.dense),
          .cells = cells(),
          .labels = on_host ? examples.labels.data() : packed<float>(batch_->packing.labels),
          .weights = weights,
          .rows = rows.device(),
          .d_weights = d_weights.device(),
          .d_rows = d_rows.device(),
          .loss = loss.device()};
}

backend::GpuTables::Batch Task::lookups() const {
  return {.examples = batch_->examples.size,
          .ids = packed<uint64_t>(batch_->packing.cells),
          .present = packed<uint8_t>(batch_->packing.present),
          .places = places_.data(),
          .cells = cells(),
          .found = found_.data()};
}

}  // namespace flotilla::train
