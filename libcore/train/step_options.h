// The fields of a job's `strategy` that plug into the training step.
#pragma once

#include <optional>
#include <vector>

#include "backend/device.h"
#include "config/section.h"
#include "optim/loss_scale.h"
#include "optim/optimizer.h"
#include "tensor/layout.h"

namespace flotilla::train {

struct StepOptions {
  enum class HalfType { kAuto, kBf16, kFp16 };
  enum class Order { k1f1b, kGpipe };

  void declare(config::Section& section);
  // Throws InputError if a setting's switch is off. `source` is the strategy as it was written.
  void resolve(const config::Value& source) const;

  backend::Precision precision() const;
  // Unset unless the loss is scaled.
  std::optional<optim::LossScaling> loss_scaling() const;
  size_t batches() const { return merges ? static_cast<size_t>(merged_batches) : 1; }
  // Of the largest micro-batch of so many.
  size_t micro_rows(size_t rows) const {
    const auto count = static_cast<size_t>(micro_batches);
    return (rows + count - 1) / count;
  }
  // How many of so many micro-batches a stage holds at once.
  size_t most_in_flight(size_t count, size_t stage, size_t stage_count) const;
  // The field for which each lane has state of its own, or null.
  const char* lane_field() const;
  bool compresses(const Parameter& parameter, const optim::Optimizer& optimizer) const;
  // What is left for the replica to do, once the lanes have done their part.
  std::vector<optim::Optimizer> common_optimizers(const Layout& layout,
                                                  std::vector<optim::Optimizer> optimizers) const;

  bool amp = false;
  bool merges = false;
  bool averages_merged = true;
  bool local_sgd = false;
  bool dgc = false;
  bool pipelines = false;
  bool fuses_updates = false;

  HalfType half_type = HalfType::kAuto;
  optim::LossScaling scaling;
  int64_t merged_batches = 1;

  int64_t local_steps = 4;  // Both of local SGD.
  int64_t common_steps = 1;

  int64_t dense_steps = 0;  // All three of DGC.
  int64_t warm_up_steps = 1;
  std::vector<double> sparsities{0.999};

  int64_t micro_batches = 1;
  std::optional<int64_t> stages;
  std::vector<std::string> cuts;
  Order order = Order::k1f1b;

  int64_t most_away = 4;  // Of a thread's batches, at accelerators.
  int64_t scope_steps = 1;
  int64_t run_steps = 1;
};

}  // namespace flotilla::train
