#include "train/task.h"

#include <bit>
#include <utility>

namespace flotilla::train {

Task::Task(const Workplace& work, size_t capacity, bool trains)
    : work_(work), capacity_(capacity), trains_(trains) {
  const backend::Device& device = work.device;
  const Layout& layout = work.layout;
  loss.reserve(device, 1, "the loss");
  if (trains && work.step.loss_scaling()) {
    overflow.reserve(device, 1, "a flag");
    scale_.reserve(device, 2, "the factor of the loss");
  }
  if (trains && work.lane_state == nullptr) {
    d_weights.reserve(device, layout.dense_size, "the gradient of the dense weights",
                      !layout.dense_runs(Home::kShards).empty());
  } else if (!trains) {
    outputs.reserve(device, capacity * work.graph.signature().outputs(), "a batch's scores");
  }
  if (!device.is_host()) reserve_cells(0);
}

void Task::reserve_cells(size_t items) {
  const backend::Device& device = work_.device;
  if (gpu_row_floats(items) > UINT32_MAX) {
    throw InputError(
        "a GPU's batch of {} rows needs over 16 GiB of embeddings; lower trainer.batch_size",
        capacity_);
  }
  const size_t cells = capacity_ * work_.layout.sparse_columns + items;
  packed_.reserve(device, Packing(work_, capacity_, items).bytes, "a batch");
  order_.reserve(device, cells, "a batch's cells");
  starts_.reserve(device, cells, "a batch's cells");
  if (work_.gpu_tables() != nullptr) {
    places_.reserve(device, cells, "a batch's cells");
    found_.reserve(device, cells, "a batch's cells");
  }
  reserve_rows(gpu_row_floats(items));
}

size_t Task::gpu_row_floats(size_t items) const {
  return (capacity_ * work_.layout.sparse_columns + items + 1) * work_.layout.widest_row();
}

size_t Task::row_floats() const {
  if (!work_.device.is_host()) return gpu_row_floats(batch_->examples.item_count());
  return batch_->keys ? batch_->keys->row_floats() : 0;
}

// The row of zeros at the start is never written.
void Task::reserve_rows(size_t floats) {
  const bool travel = work_.gpu_tables() == nullptr;
  rows.reserve(work_.device, floats, "a batch's table rows", travel);
  if (trains_) d_rows.reserve(work_.device, floats, "the gradient of a batch's table rows", travel);
}

void Task::load(std::unique_ptr<Batch> batch, const backend::Device& queue) {
  batch_ = std::move(batch);
  if (queue.is_host()) return reserve_rows(row_floats());
  const data::Examples& examples = batch_->examples;
  has_had_items_ |= examples.item_count() > 0;
  if (examples.item_count() > 0) {
    batch_->pack_with_items(work_, capacity_);
    reserve_cells(std::bit_ceil(examples.item_count()));
  }
  backend::GpuTables* tables = work_.gpu_tables();
  if (tables != nullptr && trains_) tables->make_room(queue, examples.size, examples.all_items());
  queue.transfer(packed_.data(), batch_->packed.data(),
                 Packing(work_, capacity_, examples.item_count()).bytes);
  const auto work = [&] {
    if (tables != nullptr) return tables->find(queue, lookups(), trains_);
    if (trains_ && work_.counts_rows())
      queue.sort_cells(cells(),
                       examples.size * work_.layout.sparse_columns + examples.item_count());
  };
  replay(queue, loading_, std::cref(work));
}

void Task::replay(const backend::Device& queue, backend::Recording& recording,
                  const std::function<void()>& work) const {
  batch_->examples.size == capacity_ && !has_had_items_ ? queue.replay(recording, work) : work();
}

backend::Cells Task::cells() const {
  const data::Examples& examples = batch_->examples;
  if (work_.device.is_host())
    return {.places = batch_->keys ? batch_->keys->places() : nullptr,
            .items = examples.items.data(),
            .item_count = examples.item_count()};
  return {batch_->packs_ids ? places_.data() : packed<uint32_t>(batch_->packing.cells),
          order_.data(), starts_.data(),
          examples.item_count() > 0 ? packed<Item>(batch_->packing.items) : nullptr,
          examples.item_count()};
}

void Task::set_scale(float factor) {
  scale_.host()[0] = factor;
  scale_.host()[1] = 1 / factor;
  *overflow.host() = 0;
  scale_.upload(work_.device, 0, 2);
  overflow.upload(work_.device, 0, 1);
}

graph::Feed Task::feed(const float* weights) const {
  const data::Examples& examples = batch_->examples;
  const bool on_host = work_.device.is_host();
  const float* own_weights =
      on_host ? examples.weights.data() : packed<float>(batch_->packing.weights);
  return {.examples = examples.size,
          .dense_input = on_host ? examples.dense.data() : packed<float>(batch_->packing.dense),
          .cells = cells(),
          .labels = on_host ? examples.labels.data() : packed<float>(batch_->packing.labels),
          .weights = weights,
          .rows = rows.device(),
          .d_weights = d_weights.device(),
          .d_rows = d_rows.device(),
          .loss = loss.device(),
          .example_weights = examples.has_weights ? own_weights : nullptr,
          .keys = on_host ? batch_->seeds.data() : packed<uint32_t>(batch_->packing.seeds),
          .scale = scale_.device(),
          .overflow = overflow.device()};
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
