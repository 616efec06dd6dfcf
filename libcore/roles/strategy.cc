#include "roles/strategy.h"

#include "base/error.h"

namespace flotilla::roles {
namespace {

void reserve_algorithms(config::Section& s) {
  s.reserve("amp", false, "Mixed precision.");
  s.reserve("amp_loss_scaling", 32768.0, "The first scale of the loss under `amp`.");
  s.reserve("recompute", false, "Compute activations again in the backward pass.");
  s.reserve("recompute_checkpoints", std::vector<std::string>(), "The activations that are kept.");
  s.reserve("localsgd", false, "Train locally, and average the weights now and then.");
  s.reserve("localsgd_k_step", int64_t{4}, "Steps between those averages.");
  s.reserve("dgc", false, "Deep gradient compression.");
  s.reserve("gradient_merge", false, "Update once for several batches.");
  s.reserve("gradient_merge_k_step", int64_t{1}, "Batches for each such update.");
  s.reserve("pipeline", false, "Cut the model into stages.");
  s.reserve("pipeline_micro_batch", int64_t{1}, "Micro-batches in each batch.");
  s.reserve("sync_batch_norm", false, "Batch statistics over all workers.");
  s.reserve("auto", false, "Choose the strategy.");
}

void reserve_execution(config::Section& s) {
  s.reserve("fuse_all_optimizer_ops", false, "Update all dense weights in one call.");
  s.reserve("fuse_elewise_add_act_ops", false, "Fuse an addition with its activation.");
  s.reserve("fuse_bn_act_ops", false, "Fuse batch norm with its activation.");
  s.reserve("fuse_relu_depthwise_conv", false, "Fuse a ReLU into a depthwise convolution.");
  s.reserve("enable_auto_fusion", false, "Fuse chains of elementwise ops.");
  s.reserve("enable_inplace", false, "Reuse the buffers of dead inputs.");
  s.reserve("sequential_execution", false, "Run ops in the order of the layers.");
  s.reserve("num_threads", int64_t{1}, "Threads that run the ops of one lane.");
  s.reserve("num_iteration_per_drop_scope", int64_t{1}, "Steps between resets of temporaries.");
  s.reserve("num_iteration_per_run", int64_t{1}, "Steps in each run of the executor.");
}

}  // namespace

void Strategy::declare(config::Section& section) {
  section
      .choice("mode", mode, {"collective", "ps"},
              "`ps` keeps all parameters on pservers. `collective` keeps dense ones on workers, "
              "and is always synchronous.")
      .not_built({"pipeline", "heter"})
      .keeps_model();
  section.add("enable_ps", enable_ps, "MindSpore's way to say `mode: ps`.").keeps_model();
  section.add("sync", sync, "Update once a step, from all lanes. Alone, it turns `async` off.");
  section.add("async", async, "Apply each lane's gradient as it arrives.").keeps_model();
  section
      .add(
          "elastic", elastic,
          "Let workers and pservers [join and leave](recovery.md#elastic-jobs) while the job runs.")
      .keeps_model();
  allreduce.declare(section);
  exchange.declare_in_strategy(section);
  large_batch.declare(section);
  reserve_algorithms(section);
  reserve_execution(section);
}

void Strategy::resolve(const config::Value& job) {
  const config::Value& source = job["strategy"];
  if (const config::Value* asker = enable_ps ? &source["enable_ps"] : exchange.asks_for_ps(job)) {
    if (mode != Mode::kPs && !source["mode"].is_null())
      asker->fail("this means mode: ps, but strategy.mode says otherwise; remove one");
    mode = Mode::kPs;
  }
  enable_ps = mode == Mode::kPs;

  const bool gives_async = !source["async"].is_null();
  if (gives_async && !source["sync"].is_null() && sync == async && (sync || enable_ps)) {
    source["sync"].fail(fmt::format(
        "strategy.sync and strategy.async are both {}; set one of them to {}", sync, !sync));
  }
  if (gives_async && !async) sync = true;
  if (mode == Mode::kCollective) sync = true;
  async = !sync;
  exchange.resolve(job, mode == Mode::kCollective, sync);
}

void Strategy::check_cluster(size_t servers) const {
  if (is_hogwild() && servers > 0) {
    throw InputError(
        "trainer.device_worker hogwild has no pservers; set MS_SERVER_NUM, or --servers, to 0, or "
        "choose downpour");
  }
  if (servers < default_servers()) {
    throw InputError(
        "strategy.mode ps needs a pserver; set MS_SERVER_NUM, or --servers, to 1 or more");
  }
}

}  // namespace flotilla::roles
