#include "collective/options.h"

#include "base/error.h"

namespace flotilla::collective {

void Options::declare(config::Section& section) {
  section
      .add("hierachical_allreduce", hierarchical,
           "Reduce within groups of neighbouring workers first, so that only their leaders cross "
           "groups.")
      .keeps_model();
  section
      .add("hierachical_allreduce_inter_ranks", group_size,
           "The workers in each such group. It must divide their number.")
      .range(1, 4096)
      .keeps_model();
  section
      .add("nccl_comm_num", channels,
           "Communicators, which take the allreduces of a step in turn. On CPUs too.")
      .range(1, 64)
      .keeps_model();
  section
      .add("sync_nccl_allreduce", one_at_a_time,
           "Start an allreduce only when the last has ended. Off, those of different communicators "
           "overlap.")
      .keeps_model();
  section
      .add("fuse_all_reduce_ops", fuses_allreduces,
           "Allreduce neighbouring gradients as one bucket.")
      .keeps_model();
  section
      .add("fuse_grad_size_in_MB", bucket_megabytes,
           "The most that such a bucket holds, unless one parameter is larger.")
      .range(1e-6, 1e6)
      .keeps_model();
  section
      .add("fuse_broadcast_ops", fuses_broadcasts,
           "Broadcast neighbouring parameters' first values as one.")
      .keeps_model();
  section
      .add("enable_backward_optimizer_op_deps", updates_after_backward,
           "Update only after the backward pass. Off, each bucket's update is worked out as it "
           "arrives, in a second copy of the weights and their state.")
      .keeps_model();
}

std::optional<std::string> Options::first_change() const {
  const auto change = config::first_difference(config::written(*this), config::written(Options()));
  return change ? std::optional(change->key) : std::nullopt;
}

void Options::check(const config::Value& source, bool allreduces) const {
  const auto change = first_change();
  if (change && !allreduces) {
    source[*change].fail(
        "no parameter is allreduced, so this has no effect; remove it, or give a dense parameter "
        "the home workers, as mode: collective does");
  }
  if (hierarchical && group_size == 1) {
    source["hierachical_allreduce"].fail(
        "set hierachical_allreduce_inter_ranks to the workers in each group, 2 or more");
  }
  if (!hierarchical && group_size > 1) {
    source["hierachical_allreduce_inter_ranks"].fail(
        "set hierachical_allreduce: true, or remove this");
  }
  if (!one_at_a_time && channels == 1) {
    source["sync_nccl_allreduce"].fail(
        "one communicator cannot overlap allreduces; raise nccl_comm_num, or remove this");
  }
  if (!fuses_allreduces && bucket_megabytes != Options().bucket_megabytes) {
    source["fuse_grad_size_in_MB"].fail("set fuse_all_reduce_ops: true, or remove this");
  }
}

void Options::check_ranks(size_t ranks) const {
  if (ranks == 1 || ranks % static_cast<size_t>(group_size) == 0) return;
  throw InputError(
      "strategy.hierachical_allreduce_inter_ranks is {}, which does not divide the {} workers that "
      "have lanes; change it, the number of workers, or trainer.lanes",
      group_size, ranks);
}

size_t Options::communicator_count(size_t ranks) const {
  return static_cast<size_t>(channels) *
         (hierarchical ? ranks / static_cast<size_t>(group_size) + 1 : 1);
}

}  // namespace flotilla::collective
