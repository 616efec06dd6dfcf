#include "train/options.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::train {
namespace {

constexpr int64_t kDefaultBatch = 256;
constexpr double kMaxBatch = 1 << 24;

}  // namespace

void TrainerOptions::declare(config::Section& section) {
  section.add("epochs", epochs, "Passes over the training data.").range(1, 1e6);
  section.add("batch_size", batch_size, "Rows in one lane's batch. Unset: 256.")
      .range(1, kMaxBatch);
  section
      .add("global_batch_size", global_batch_size,
           "Rows in one step of all the lanes together, in place of `batch_size`.")
      .range(1, kMaxBatch);
  section
      .add("lanes", lanes,
           "Streams of batches, which the workers share out. Unset: one for each GPU or "
           "thread of the workers. Set it to get the same model on any cluster.")
      .range(1, kMaxLanes);
  section
      .add("thread_num", thread_num,
           "Compute threads in each worker and pserver. Unset: the daemons on a host share its "
           "cores.")
      .range(1, 1024)
      .per_host()
      .keeps_model();
  section.add("seed", seed, "Decides the first weights, the order of the rows and the holdout.");
  section.add("shuffle", shuffle,
              "Each epoch, permute blocks of 256 rows, and then the rows within each window.");
  section.add("shuffle_window", shuffle_window, "Rows that each lane holds in memory to shuffle.")
      .range(1, kMaxBatch)
      .only_with("`shuffle`", [this] { return shuffle; });
  section
      .add("device", device,
           "Where workers compute: `cpu`; `cuda`, which shares a host's GPUs out; `cuda:N`; or "
           "`auto`, which is `cuda` if that can be had.")
      .per_host()
      .keeps_model();
  section.add("tf32", tf32, "On a GPU, round the inputs of matrix products to TF32, for speed.")
      .keeps_model();
  section
      .add("host_tables", host_tables,
           "Keep the tables of a lone GPU worker in host memory, and not on its GPU.")
      .keeps_model();
  section
      .add("init_from", init_from,
           "A model, a checkpoint or a run's folder [to start from](warm-start.md). The nodes that "
           "hold parameters read it.")
      .per_host();
  const auto is_warm = [this] { return !init_from.empty(); };
  section
      .add("init_state", init_state,
           "Take the optimizers' state too, where a checkpoint has it. Unset: true.")
      .only_with("`init_from`", is_warm);
  section
      .add("init_reset", init_reset,
           "Tables, columns and parameters that start afresh all the same. Globs are allowed.")
      .only_with("`init_from`", is_warm);
  section
      .add("shrink_every", shrink_every,
           "The steps in a period, at whose end [rows expire](tables.md#expiry). Unset: an epoch.")
      .range(1, 1e15);
  section.add("own_loop", own_loop,
              "The workers are [programs of your own](own-loop.md). `launch` sets it for one.");
  watch.declare(section);
}

std::optional<size_t> TrainerOptions::named_gpu() const {
  constexpr std::string_view kPrefix = "cuda:";
  if (!device.starts_with(kPrefix)) return std::nullopt;
  const int64_t number = parse_integer(device.substr(kPrefix.size())).value_or(-1);
  return number < 0 ? std::nullopt : std::optional(static_cast<size_t>(number));
}

void TrainerOptions::resolve(const config::Value& source) {
  device = lowercase(trim(device));
  if (device != "auto" && device != "cpu" && device != "cuda" && !named_gpu()) {
    source["device"].fail(
        fmt::format("unknown value {}; choose from auto, cpu, cuda and cuda:N", quote(device)));
  }
  if (batch_size && global_batch_size) {
    source["global_batch_size"].fail(
        "trainer.batch_size is set too; remove it, or add --set trainer.batch_size=null");
  }
  if (global_batch_size && lanes && *global_batch_size % *lanes != 0) {
    source["global_batch_size"].fail(fmt::format("make it a multiple of the {} lanes", *lanes));
  }
  if (init_from.size() > 1) source["init_from"].fail("give one folder");
}

size_t TrainerOptions::choose_lanes(size_t threads) const {
  if (lanes) return static_cast<size_t>(*lanes);
  size_t count = std::clamp<size_t>(threads, 1, kMaxLanes);
  while (global_batch_size && static_cast<size_t>(*global_batch_size) % count != 0) --count;
  return count;
}

size_t TrainerOptions::lane_batch(size_t lane_count) const {
  if (global_batch_size)
    return static_cast<size_t>(*global_batch_size) / lane_count * merged_batches;
  return static_cast<size_t>(batch_size.value_or(kDefaultBatch)) * merged_batches;
}

}  // namespace flotilla::train
