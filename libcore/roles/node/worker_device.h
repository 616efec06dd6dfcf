#pragma once

#include <string>
#include <vector>

#include "backend/gpu.h"
#include "train/options.h"

namespace flotilla::roles {

// What `trainer.device` comes to on this host.
class WorkerDevice {
 public:
  // If `insists`, a GPU that is asked for and is not there is an InputError that says what is
  // missing.
  WorkerDevice(const train::TrainerOptions& options, bool insists);

  // The bus ids of the GPUs among which the scheduler chooses. Empty for the CPU.
  std::vector<std::string> gpus() const;
  std::string gpu_name() const { return cards_.empty() ? "" : cards_[0].name; }
  uint64_t gpu_memory() const { return cards_.empty() ? 0 : cards_[0].memory_bytes; }
  // Empty if the CPU was asked for.
  const std::string& why_no_gpu() const { return why_no_gpu_; }
  std::string describe() const;

  // Empty unless products in this precision gain nothing here.
  std::string why_not_faster(backend::Precision precision) const;

  // `gpu` is a position in `gpus`.
  std::unique_ptr<backend::Device> open(size_t gpu) const;
  const backend::CudaPlugin& plugin() const { return *plugin_; }

 private:
  const backend::CudaPlugin* plugin_ = nullptr;
  std::vector<backend::CudaPlugin::Card> cards_;
  size_t first_card_ = 0;
  bool tf32_;
  std::string why_no_gpu_;
};

}  // namespace flotilla::roles
