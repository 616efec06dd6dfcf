#include "train/step_options.h"

#include <fmt/core.h>

#include "base/text.h"

namespace flotilla::train {
namespace {

void declare_amp(StepOptions& o, config::Section& section) {
  section.add("amp", o.amp,
              "[Mixed precision](dense-strategies.md#mixed-precision): products and convolutions "
              "round their factors to 16 bits.");
  section.choice(
      "amp_dtype", o.half_type, {"auto", "bf16", "fp16"},
      "`auto` is `bf16`, unless one of the next six is changed. Only `fp16` scales the loss.");
  section.add("amp_loss_scaling", o.scaling.first, "The first factor of the loss.").range(1, 1e18);
  section.add("amp_dynamic_loss_scaling", o.scaling.is_dynamic, "Whether that factor changes.");
  section
      .add("amp_incr_every_n_steps", o.scaling.grows_after,
           "It grows after so many steps in a row with no overflow.")
      .range(1, 1e15);
  section
      .add("amp_decr_every_n_nan_or_inf", o.scaling.shrinks_after,
           "It shrinks after so many overflows in a row, but not below 1.")
      .range(1, 1e15);
  section.add("amp_incr_ratio", o.scaling.growth, "By how much it grows.").range(1, 1e6);
  section.add("amp_decr_ratio", o.scaling.shrinkage, "By how much it shrinks.").range(1e-6, 1);
}

void declare_pipeline(StepOptions& o, config::Section& section) {
  section.add("pipeline", o.pipelines, "Another way to say [`mode: pipeline`](pipeline.md).")
      .keeps_model();
  section
      .add("pipeline_micro_batch", o.micro_batches,
           "Into so many micro-batches a batch is cut, as evenly as it can be.")
      .range(1, 65536)
      .keeps_model();
  section
      .add("pipeline_stages", o.stages,
           "It must divide the number of workers. Unset: as the layers say, or else that number.")
      .range(1, 4096)
      .keeps_model();
  section
      .add("pipeline_cuts", o.cuts,
           "The layers with which the later stages begin. Unset: by their measured cost.")
      .keeps_model();
  section
      .choice("pipeline_schedule", o.order, {"1f1b", "gpipe"},
              "`1f1b` takes the two passes in turns, and so holds few micro-batches. `gpipe` does "
              "all forward passes first.")
      .keeps_model();
}

}  // namespace

size_t StepOptions::most_in_flight(size_t count, size_t stage, size_t stage_count) const {
  return order == Order::kGpipe ? count : std::min(count, stage_count - stage);
}

void StepOptions::declare(config::Section& section) {
  declare_amp(*this, section);
  declare_pipeline(*this, section);
  section
      .add("heter_in_flight", most_away,
           "So many batches of a thread may be [at accelerators](heter.md) at once.")
      .range(1, 64)
      .keeps_model();
  section.add("gradient_merge", merges,
              "Make [one step of several batches](dense-strategies.md#merged-gradients).");
  section.add("gradient_merge_k_step", merged_batches, "How many of each lane.").range(1, 65536);
  section.add("gradient_merge_avg", averages_merged,
              "Take the mean of their gradients, and not the sum.");
  section.add("localsgd", local_sgd,
              "Each lane [trains its own dense weights](dense-strategies.md#less-traffic), which "
              "are averaged now and then.");
  section.add("localsgd_k_step", local_steps, "Steps from one average to the next.").range(1, 1e9);
  section.add("localsgd_begin_step", common_steps, "Up to this step they are averaged after each.")
      .range(0, 1e15);
  section.add("dgc", dgc,
              "[Deep gradient compression](dense-strategies.md#less-traffic): of large dense "
              "parameters, send only the largest gradients.");
  section.add("dgc_rampup_begin_step", dense_steps, "So many first steps send all.").range(0, 1e15);
  section
      .add("dgc_rampup_step", warm_up_steps,
           "The steps after those, over which it goes through `dgc_sparsity`.")
      .range(1, 1e15);
  section.add("dgc_sparsity", sparsities, "The shares that are held back. The last one stays.")
      .range(1e-6, 1);
  section
      .add("fuse_all_optimizer_ops", fuses_updates,
           "Update all dense parameters in one call, whatever their optimizers.")
      .keeps_model();
  section
      .add("num_iteration_per_drop_scope", scope_steps,
           "After so many steps the activations' arena is reset, and again spans only what a batch "
           "needs.")
      .range(1, 1e15)
      .keeps_model();
  section
      .add("num_iteration_per_run", run_steps,
           "A worker takes so many steps between two reports of its progress.")
      .range(1, 1e6)
      .keeps_model();
}

void StepOptions::resolve(const config::Value& source) const {
  const config::Value own = config::written(*this);
  const config::Value standard = config::written(StepOptions());
  for (const std::string& key : own.names) {
    if (!config::first_difference(own[key], standard[key])) continue;
    const auto require = [&](const std::string& prefix, bool is_met, const std::string& condition) {
      if (key.starts_with(prefix) && !is_met)
        source[key].fail(fmt::format(
            "this has an effect only with strategy.{}; set that, or remove this", condition));
    };
    for (const std::string& field : split("amp gradient_merge localsgd dgc pipeline", ' '))
      require(field + "_", own[field].text == "true", field);
    require("amp_", key == "amp_dtype" || half_type != HalfType::kBf16, "amp_dtype: fp16");
    for (const char* prefix : {"amp_incr", "amp_decr"})
      require(prefix, scaling.is_dynamic, "amp_dynamic_loss_scaling");
    require("dgc_rampup_step", sparsities.size() > 1, "dgc_sparsity of several values");
  }
  if (static_cast<size_t>(warm_up_steps) + 1 < sparsities.size())
    source["dgc_sparsity"].fail("some of these would be passed over; raise dgc_rampup_step");
  if (sparsities.empty()) source["dgc_sparsity"].fail("give a value, such as 0.999");
}

backend::Precision StepOptions::precision() const {
  if (!amp) return backend::Precision::kFloat;
  return half_type == HalfType::kFp16 || scaling != optim::LossScaling()
             ? backend::Precision::kFp16
             : backend::Precision::kBf16;
}

std::optional<optim::LossScaling> StepOptions::loss_scaling() const {
  return precision() == backend::Precision::kFp16 ? std::optional(scaling) : std::nullopt;
}

const char* StepOptions::lane_field() const {
  if (local_sgd) return "localsgd";
  return dgc ? "dgc" : nullptr;
}

bool StepOptions::compresses(const Parameter& parameter, const optim::Optimizer& optimizer) const {
  constexpr size_t kLeastSize = 16384;
  return dgc && !parameter.sparse && !parameter.statistic && !optimizer.frozen &&
         parameter.size() >= kLeastSize;
}

std::vector<optim::Optimizer> StepOptions::common_optimizers(
    const Layout& layout, std::vector<optim::Optimizer> optimizers) const {
  for (size_t p = 0; p < optimizers.size(); ++p) {
    optim::Optimizer& own = optimizers[p];
    own.frozen |= local_sgd && !layout.parameters[p].sparse;
    if (!compresses(layout.parameters[p], own)) continue;
    own = {.rule = optim::Rule::kSgd,
           .learning_rate = own.learning_rate,
           .rate_multiplier = own.rate_multiplier,
           .schedule = own.schedule,
           .average = own.average};
  }
  return optimizers;
}

}  // namespace flotilla::train
