#include "roles/job/strategy.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::roles {
namespace {

const char* mode_key(const Strategy& own) {
  return own.is_heter() ? "strategy.mode: heter" : "strategy.mode: ps";
}

void check_switches(const Strategy& own, const config::Value& source) {
  const auto require = [&](const char* key, bool is_met, const char* condition) {
    if (!is_met)
      source[key].fail(fmt::format(
          "this has an effect only with strategy.{}; set that, or remove this", condition));
  };
  require("heter_in_flight",
          own.is_heter() || own.is_auto || own.step.most_away == train::StepOptions().most_away,
          "mode: heter");
  require("auto_may_change", own.is_auto || own.auto_may_change.empty(), "auto");
  const std::vector<std::string> known{"staleness", "precision", "compression"};
  for (const std::string& word : own.auto_may_change) {
    if (std::ranges::count(known, lowercase(word)) == 0)
      source["auto_may_change"].fail(
          fmt::format("unknown value {}{}", quote(word), suggest(word, known)));
  }
}

void check_pairs(const Strategy& own, const config::Value& source) {
  if (const char* field = own.step.lane_field()) {
    const char* const replaces = "it takes the place of the allreduce";
    if (own.step.local_sgd && own.step.dgc)
      refuse_pair(source[field], "strategy.dgc", "each takes the place of the allreduce");
    if (!own.has_dense_on_workers()) refuse_pair(source[field], mode_key(own), replaces);
    if (const auto change = own.allreduce.first_change())
      refuse_pair(source[*change], fmt::format("strategy.{}", field),
                  "that takes the place of the allreduce");
    if (own.elastic)
      refuse_pair(source[field], "strategy.elastic",
                  "its lanes have state that stays with their worker");
  }
  if (own.step.loss_scaling() && (own.exchange.is_geo() || own.exchange.shares_weights())) {
    source["amp"].fail(
        fmt::format("fp16 does not go with {}, as an overflow could not be skipped there; use "
                    "bf16, or remove one of the two",
                    own.exchange.is_geo() ? "strategy.async_k_step"
                                          : "a queue of gradients or trainer.device_worker"));
  }
  if (own.passes.syncs_batch_norm && !own.sync)
    source["sync_batch_norm"].fail(
        "this does not go with strategy.async, as the lanes meet in each step; set strategy.sync: "
        "true, or remove this");
  if (own.passes.threads > 1 && (own.passes.recomputes || own.passes.is_sequential))
    refuse_pair(source["num_threads"],
                own.passes.recomputes ? "strategy.recompute" : "strategy.sequential_execution",
                "that runs one op at a time");
}

}  // namespace

void refuse_pair(const config::Value& one, const std::string& other, const char* why) {
  one.fail(fmt::format("this does not go with {}, as {}; remove one of the two", other, why));
}

void Strategy::declare(config::Section& section) {
  section
      .choice("mode", mode, {"collective", "ps", "pipeline", "heter"},
              "`ps` keeps all parameters on pservers. `collective` keeps dense ones on workers, "
              "and [`pipeline`](pipeline.md) shares them out; both are always synchronous. "
              "[`heter`](heter.md) is `ps` with the dense layers on accelerators.")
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
  step.declare(section);
  passes.declare(section);
  section.add("auto", is_auto, "[Choose](auto.md) the fields that the job leaves unset.")
      .keeps_model();
  section
      .add("auto_may_change", auto_may_change,
           "What of the mathematics it may change: `staleness`, `precision`, `compression`.")
      .keeps_model();
}

bool Strategy::may_change(const char* what) const {
  return std::ranges::count(auto_may_change, what, lowercase) > 0;
}

void Strategy::resolve(const config::Value& job) {
  const config::Value& source = job["strategy"];
  if (const config::Value* asker = enable_ps ? &source["enable_ps"] : exchange.asks_for_ps(job)) {
    if (has_dense_on_workers() && !source["mode"].is_null())
      asker->fail("this means mode: ps, but strategy.mode says otherwise; remove one");
    if (!is_heter()) mode = Mode::kPs;
  }
  if (step.pipelines && !has_dense_on_workers())
    refuse_pair(source["pipeline"], mode_key(*this), "its stages hold the dense parameters");
  if (step.pipelines) mode = Mode::kPipeline;
  enable_ps = mode == Mode::kPs;
  step.pipelines = mode == Mode::kPipeline;

  const bool gives_async = !source["async"].is_null();
  if (gives_async && !source["sync"].is_null() && sync == async &&
      (sync || !has_dense_on_workers())) {
    source["sync"].fail(fmt::format(
        "strategy.sync and strategy.async are both {}; set one of them to {}", sync, !sync));
  }
  if (gives_async && !async) sync = true;
  if (has_dense_on_workers()) sync = true;
  async = !sync;
  exchange.resolve(job, has_dense_on_workers(), sync);
  step.resolve(source);
  passes.precision = step.precision();
  passes.has_stale_weights = !sync && !exchange.is_geo();
  check_switches(*this, source);
  check_pairs(*this, source);
}

void Strategy::check_cluster(size_t servers) const {
  if (is_hogwild() && servers > 0) {
    throw InputError(
        "trainer.device_worker hogwild has no pservers; set MS_SERVER_NUM, or --servers, to 0, or "
        "choose downpour");
  }
  if (servers < default_servers()) {
    throw InputError(
        "strategy.mode {} needs a pserver; set MS_SERVER_NUM, or --servers, to 1 or more",
        is_heter() ? "heter" : "ps");
  }
}

}  // namespace flotilla::roles
