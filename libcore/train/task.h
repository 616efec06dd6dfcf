#pragma once

#include <memory>

#include "train/batch.h"

namespace flotilla::train {

// The memory that takes one batch at a time through the device. On a GPU it never moves, so that
// the work on it can be replayed.
class Task {
 public:
  Task(const Workplace& work, size_t capacity, bool trains);

  // Takes a batch, and gives `queue` its copy and the work on it that needs no parameter.
  void load(std::unique_ptr<Batch> batch, const backend::Device& queue);
  std::unique_ptr<Batch> unload() { return std::move(batch_); }
  bool is_loaded() const { return batch_ != nullptr; }
  const Batch& batch() const { return *batch_; }

  // As `Device::replay`, but only full batches are alike, and only until lists make the memory
  // move.
  void replay(const backend::Device& queue, backend::Recording& recording,
              const std::function<void()>& work) const;

  // Sets the factor of the loss.
  void set_scale(float factor);
  graph::Feed feed(const float* weights) const;
  backend::GpuTables::Batch lookups() const;
  // How much of `rows` and `d_rows` the device may use for this batch.
  size_t row_floats() const;

  backend::Mirror<float> rows;
  backend::Mirror<float> d_rows;
  backend::Mirror<float> d_weights;  // Empty if the lanes' state has them.
  backend::Mirror<float> outputs;
  backend::Mirror<double> loss;
  backend::Mirror<uint32_t> overflow;  // Empty unless the loss is scaled.
  std::vector<uint64_t> stats;         // The batch's sums of `trainer.stat_vars`.
  uint64_t pulled_step = 0;
  bool is_away = false;  // At an accelerator.

 private:
  template <class T>
  T* packed(size_t at) const {
    return reinterpret_cast<T*>(packed_.data() + at);
  }
  void reserve_cells(size_t items);
  void reserve_rows(size_t floats);
  size_t gpu_row_floats(size_t items) const;
  backend::Cells cells() const;

  const Workplace& work_;
  const size_t capacity_;
  const bool trains_;
  std::unique_ptr<Batch> batch_;
  backend::Mirror<float> scale_;

  // Only on a GPU.
  backend::Array<std::byte> packed_;
  backend::Array<uint32_t> order_;
  backend::Array<uint32_t> starts_;
  backend::Array<uint32_t> places_;
  backend::Array<backend::GpuTables::Found> found_;
  backend::Recording loading_;
  bool has_had_items_ = false;
};

}  // namespace flotilla::train
