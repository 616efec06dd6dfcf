#include "roles/node/worker_device.h"

#include "base/error.h"
#include "base/text.h"

namespace flotilla::roles {

WorkerDevice::WorkerDevice(const train::TrainerOptions& options, bool insists)
    : tf32_(options.tf32) {
  if (options.device == "cpu") return;
  try {
    plugin_ = &backend::load_cuda_plugin();
    const std::vector<backend::CudaPlugin::Card> all = plugin_->cards();
    first_card_ = options.named_gpu().value_or(0);
    if (first_card_ >= all.size()) {
      throw InputError("this host has {}, numbered from 0", counted(all.size(), "GPU"));
    }
    cards_ = options.named_gpu() ? std::vector{all[first_card_]} : all;
  } catch (const InputError& error) {
    if (insists && options.device != "auto") {
      throw InputError("trainer.device is {}, but {}; mend that, or set trainer.device: cpu",
                       options.device, error.what());
    }
    why_no_gpu_ = error.what();
  }
}

std::vector<std::string> WorkerDevice::gpus() const {
  std::vector<std::string> ids;
  ids.reserve(cards_.size());
  for (const backend::CudaPlugin::Card& card : cards_) ids.push_back(card.bus_id);
  return ids;
}

std::string WorkerDevice::describe() const {
  if (!cards_.empty()) return fmt::format("{} ({})", counted(cards_.size(), "GPU"), gpu_name());
  return why_no_gpu_.empty() ? "its CPUs to compute on" : "no GPU to use: " + why_no_gpu_;
}

std::string WorkerDevice::why_not_faster(backend::Precision precision) const {
  const bool is_bf16 = precision == backend::Precision::kBf16;
  if (precision == backend::Precision::kFloat || !cards_.empty() ||
      (is_bf16 && backend::cpu_device().has_bf16()))
    return "";
  return fmt::format("strategy.amp will not be faster here, as {}; it rounds all the same",
                     is_bf16 ? "this CPU has no bf16" : "CPUs do not multiply in fp16");
}

std::unique_ptr<backend::Device> WorkerDevice::open(size_t gpu) const {
  return cards_.empty() ? backend::cpu_device().make_queue()
                        : plugin_->open(first_card_ + gpu, tf32_);
}

}  // namespace flotilla::roles
