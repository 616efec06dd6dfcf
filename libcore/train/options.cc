#include "train/options.h"

#include <fmt/core.h>

#include <algorithm>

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
           "Streams of batches, which the workers share out. Unset: one for each thread of the "
           "workers. Set it to get the same model on any cluster.")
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
  section.choice("device", device, {"auto", "cpu"}, "Where workers compute. `auto` is the CPU.")
      .not_built({"cuda"})
      .per_host()
      .keeps_model();
  section
      .add("init_from", init_from,
           "A model folder with the same parameters, whose weights are the first ones. The "
           "pservers read it.")
      .per_host();
}

void TrainerOptions::check(const config::Value& source) const {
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
  if (global_batch_size) return static_cast<size_t>(*global_batch_size) / lane_count;
  return static_cast<size_t>(batch_size.value_or(kDefaultBatch));
}

}  // namespace flotilla::train
