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
  s.reserve("lars", false, "LARS in place of momentum.");
  s.reserve("lamb", false, "LAMB in place of Adam.");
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

void reserve_parameter_server(config::Section& s) {
  s.reserve("async_k_step", int64_t{-1}, "Above 0, geo: train locally for so many steps.");
  s.reserve("max_merge_var_num", int64_t{1}, "Gradients merged into one push.");
  s.reserve("send_queue_size", int64_t{16}, "Pushes that may wait for each pserver.");
  s.reserve("send_wait_times", int64_t{1}, "Waits of 10 ms before a partial merge is sent.");
  s.reserve("independent_recv_thread", false, "Pull on a thread of its own.");
  s.reserve("min_send_grad_num_before_recv", int64_t{1}, "Pushes between that thread's pulls.");
  s.reserve("thread_pool_size", int64_t{1}, "Threads that send and receive.");
  s.reserve("runtime_split_send_recv", false, "Split requests into smaller frames.");
  s.reserve("use_thread_barrier", false, "A worker's threads meet after each batch.");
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
  reserve_algorithms(section);
  reserve_execution(section);
  reserve_parameter_server(section);
}

void Strategy::resolve(const config::Value& source) {
  if (enable_ps && mode != Mode::kPs && !source["mode"].is_null()) {
    source["enable_ps"].fail("this means mode: ps, but strategy.mode says otherwise; remove one");
  }
  if (enable_ps) mode = Mode::kPs;
  enable_ps = mode == Mode::kPs;

  const bool gives_async = !source["async"].is_null();
  if (gives_async && !source["sync"].is_null() && sync == async && (sync || enable_ps)) {
    source["sync"].fail(fmt::format(
        "strategy.sync and strategy.async are both {}; set one of them to {}", sync, !sync));
  }
  if (gives_async && !async) sync = true;
  if (mode == Mode::kCollective) sync = true;
  async = !sync;
}

void Strategy::check_cluster(size_t servers) const {
  if (mode == Mode::kPs && servers == 0) {
    throw InputError(
        "strategy.mode ps needs a pserver; set MS_SERVER_NUM, or --servers, to 1 or more");
  }
}

}  // namespace flotilla::roles
