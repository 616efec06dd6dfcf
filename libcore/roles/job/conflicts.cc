#include "roles/job/conflicts.h"

#include "base/error.h"
#include "base/text.h"
#include "data/fit.h"
#include "optim/program.h"
#include "table/shards.h"

namespace flotilla::roles {
namespace {

using config::Value;

void check_recovery(const Job& job, const Value& source) {
  const Value& cluster = source["cluster"];
  for (const char* key : {"min_workers", "max_workers"}) {
    if (job.strategy.elastic || cluster[key].is_null()) continue;
    cluster[key].fail("this bounds an elastic job; set strategy.elastic: true, or remove it");
  }
  if (job.cluster.min_workers.value_or(1) > job.cluster.max_workers.value_or(INT64_MAX)) {
    cluster["min_workers"].fail("this is more than cluster.max_workers; lower it");
  }
  if (job.strategy.elastic && job.strategy.allreduce.hierarchical) {
    source["strategy"]["elastic"].fail(
        "strategy.hierachical_allreduce needs a fixed number of workers; remove one of the "
        "two");
  }
  if (job.cluster.replication_factor > 1 && !job.layout.has_any(Home::kShards)) {
    cluster["replication_factor"].fail(
        "this model has no shards, as every worker holds all of it; remove the key");
  }
}

// The key for which a parameter needs a norm over more than one shard, or null.
const char* spanning_norm(const Parameter& parameter, const optim::Optimizer& optimizer) {
  if (optimizer.clips_global_norm()) return "clip_global_norm";
  if (parameter.sparse || parameter.size() <= table::kBlockFloats) return nullptr;
  if (optimizer.clips_own_norm()) return "clip_norm";
  return optimizer.has_trust() ? optimizer.rule_name() : nullptr;
}

void check_optimizers(const Job& job, const Value& source) {
  const Strategy& strategy = job.strategy;
  const optim::Program program(job.layout, job.optimizers);
  const bool measures = program.measures(optim::Stage::kGradient, Home::kWorkers) ||
                        program.measures(optim::Stage::kTrust, Home::kWorkers);
  if (measures && !strategy.allreduce.updates_after_backward) {
    source["strategy"]["enable_backward_optimizer_op_deps"].fail(
        "clipping by a norm, LARS and LAMB need the whole gradient first; remove this, or those");
  }
  if (strategy.exchange.is_geo() && job.averages()) {
    source["strategy"]["async_k_step"].fail(
        "geo does not go with optimizer.average, as the pservers do not see each update; remove "
        "one");
  }
  for (size_t p = 0; p < job.optimizers.size() && !strategy.sync && !strategy.exchange.is_geo();
       ++p) {
    const Parameter& parameter = job.layout.parameters[p];
    if (const char* key = spanning_norm(parameter, job.optimizers[p])) {
      throw InputError(
          "strategy.async does not go with {} for {}, whose norm spans shards; set strategy.sync: "
          "true, or use geo, clip_value or another rule",
          key, quote(parameter.name));
    }
  }
}

void check_lane_state(const Job& job, const Value& strategy) {
  const train::StepOptions& step = job.strategy.step;
  if (step.lane_field() == nullptr) return;
  const Value& field = strategy[step.lane_field()];
  if (!job.layout.dense_runs(Home::kShards).empty())
    refuse_pair(field, "a dense parameter's home: pservers", "it takes the place of the allreduce");
  if (step.local_sgd && job.averages())
    refuse_pair(field, "optimizer.average", "the lanes have different weights to average");
  if (std::ranges::any_of(job.optimizers, &optim::Optimizer::clips_global_norm))
    refuse_pair(field, "optimizer.clip_global_norm", "no lane sees the whole gradient");
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    const optim::Optimizer& own = job.optimizers[p];
    if (!step.compresses(job.layout.parameters[p], own) || own.rule == optim::Rule::kMomentum)
      continue;
    for (const char* other : {"lars", "lamb"}) {
      if (strategy[other].text == "true")
        refuse_pair(field, fmt::format("strategy.{}", other), "it corrects plain momentum");
    }
    field.fail(
        fmt::format("this does not go with optimizer.type {}, which {} has; give that parameter "
                    "the type momentum",
                    own.rule_name(), quote(job.layout.parameters[p].name)));
  }
}

void check_dense_strategies(const Job& job, const Value& strategy) {
  const Strategy& own = job.strategy;
  check_lane_state(job, strategy);
  const auto is_statistic = [](const Parameter& p) { return p.statistic && !p.sparse; };
  if (own.passes.syncs_batch_norm && std::ranges::any_of(job.layout.parameters, is_statistic) &&
      !job.layout.has_any(Home::kWorkers))
    refuse_pair(strategy["sync_batch_norm"], "home: pservers for every parameter",
                "the workers then have no ties among them");
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    const Parameter& each = job.layout.parameters[p];
    if (is_statistic(each) && !job.optimizers[p].frozen && own.passes.has_stale_weights &&
        own.exchange.most_merged(2) > 1)
      throw InputError(
          "strategy.max_merge_var_num: a merged push would add up the running figures of {}; set "
          "it to 1, or use `layer_norm`",
          quote(each.name));
  }
  const size_t rows = job.trainer.lane_batch(job.trainer.choose_lanes(1));
  const size_t least_rows =
      rows / job.trainer.merged_batches / static_cast<size_t>(own.step.micro_batches);
  for (const graph::Node& node : job.graph->nodes()) {
    if (least_rows > 1 || !node.op || node.shape.fields > 1) continue;
    const graph::Traits traits = node.op->traits();
    if (traits.mixes_rows && (traits.forward_sums.empty() || !own.passes.syncs_batch_norm))
      throw InputError(
          fmt::runtime(
              own.step.micro_batches > 1
                  ? "strategy.pipeline_micro_batch: {} compares the rows of a micro-batch, which "
                    "has one; lower this"
                  : "trainer.batch_size: {} compares the rows of a batch, which has one; raise it"),
          quote(node.name));
  }
  if (rows > size_t{1} << 24)
    strategy["gradient_merge_k_step"].fail(
        "a lane's step would hold over 16,777,216 rows; lower this, or the batch size");
}

void check_streaming(const Job& job, const Value& data) {
  const auto refuse = [&](bool applies, const char* what, const char* fix) {
    if (applies)
      data["stream"].fail(
          fmt::format("{} needs the rows to be counted or read first; {}", what, fix));
  };
  refuse(data::needs_fit(job.data), "fitting a feature or a holdout",
         "give its `mean` and `deviation`, `boundaries` or `holdout_from`, which `ms-sched check` "
         "prints without data.stream");
  refuse(job.data.in_memory, "data.in_memory", "remove one of the two");
  refuse(job.data.max_bad_fraction > 0, "data.max_bad_fraction", "use data.max_bad_rows");
  for (const optim::Optimizer& optimizer : job.optimizers)
    refuse(optimizer.schedule.needs_horizon(), "this schedule",
           "give it a `length`, and the unit `steps`");
}

void check_data(const Job& job, const Value& source) {
  constexpr int64_t kMostFitted = 10'000;  // They have to fit a job file.
  if (job.data.stream) check_streaming(job, source["data"]);
  if (job.data.local && job.strategy.elastic)
    source["data"]["local"].fail(
        "lanes stay with their disks, so strategy.elastic cannot move them; remove one of the two");
  int64_t fitted = 0;
  for (const auto& [name, feature] : job.data.described)
    fitted += (feature.lacks_moments() ? feature.width : 0) +
              (feature.lacks_boundaries() ? *feature.quantiles / 2 : 0);
  if (fitted > kMostFitted)
    source["data"].fail(
        "its features would take over 20,000 numbers from the data; use `scale` or `log` for wide "
        "ones");
  const train::EvaluationOptions& evaluation = job.evaluation;
  if (!job.data.train.empty() && !job.evaluates() && !job.has_passes() &&
      (evaluation.every_steps || evaluation.group_by || !evaluation.slices.empty()))
    source["evaluation"].fail("there is nothing to evaluate; set data.eval or data.holdout");
  if (evaluation.every_steps && job.averages())
    source["evaluation"]["every_steps"].fail(
        "this would measure the weights, and optimizer.average saves their averages; remove one of "
        "the two");
}

void check_tables(const Job& job, const Value& source) {
  const Value& every = source["trainer"]["shrink_every"];
  if (job.trainer.shrink_every && job.has_passes())
    every.fail("with dated data each pass is a period; remove this");
  if (job.trainer.shrink_every && !job.shrinks())
    every.fail("no table has admit_after, max_age, min_score or max_rows; remove this");
  if (job.shrinks() && job.data.stream && !job.trainer.shrink_every)
    source["tables"].fail(
        "streamed data has no epochs at whose ends rows could expire; set trainer.shrink_every");
  for (size_t t = 0; t < job.policies.size(); ++t) {
    const table::Policy& policy = job.policies[t];
    if (policy.has_counts() && job.strategy.exchange.is_geo())
      refuse_pair(source["tables"], "strategy.async_k_step",
                  "admission and scores need the pservers to see each batch");
    if (policy.keep_keys && job.data.stream)
      refuse_pair(source["tables"], "data.stream",
                  "keep_keys notes the keys when rows are counted");
    for (const size_t p : job.layout.tables[t].parameters) {
      if (policy.precision != backend::Precision::kFloat && job.optimizers[p].averages())
        refuse_pair(source["tables"], "optimizer.average", "16 bits cannot hold its sums");
    }
  }
  if (job.cluster.spill_dir.size() > 1) source["cluster"]["spill_dir"].fail("give one folder");
  if (!job.cluster.spill_dir.empty() && job.layout.tables.empty())
    source["cluster"]["spill_dir"].fail("the model has no tables; remove this");
  if (job.cluster.memory_limit && !job.layout.has_any(Home::kShards))
    source["cluster"]["memory_limit"].fail(
        "this is for nodes that hold shards, and this model has none; remove it");
  if (job.cluster.own_memory_limit().value_or(UINT64_MAX) < 32'000'000)
    source["cluster"]["memory_limit"].fail(
        "a daemon needs 32MB for itself; give a larger size, with its unit, such as 8GB");
}

void check_passes(const Job& job, const Value& source) {
  job.passes.check(source["passes"]);
  job.publish.check(
      source["publish"],
      job.graph->signature().heads[job.evaluation.watched_task].loss == backend::Loss::kBinary);
  if (!job.has_passes()) {
    for (const Value* key :
         {&source["passes"], &source["publish"], &source["checkpoint"]["keep_passes"]}) {
      if (!key->is_null() && !job.data.train.empty())
        key->fail("this is for dated data; put %Y, %m and %d into data.train, as in logs/%Y-%m-%d");
    }
    return;
  }
  const Value& train = source["data"]["train"];
  if (job.data.train.size() > 1) train.fail("dated data is one path; join several with a glob");
  const bool is_foreign =
      config::is_url(job.data.train[0]) && !lowercase(job.data.train[0]).starts_with("s3");
  if (is_foreign && !job.data.list_command)
    train.fail("its passes cannot be found without data.list_command; set that");
  if (is_foreign && !job.passes.done_file)
    train.fail("a listing does not show when a pass is complete; set passes.done_file");
  const data::DatedPath path(job.data.train[0]);
  if (const auto& done = job.passes.done_file;
      done && path.beside(0, *done) == path.beside(path.interval(), *done))
    source["passes"]["done_file"].fail(
        "that one file would stand for every pass; put the date into its name, as in "
        "%Y-%m-%d.done");
  const auto refuse = [&](bool applies, const char* other, const char* why) {
    if (applies)
      train.fail(fmt::format("dated data does not go with {}, as {}; remove that", other, why));
  };
  const char* scored = "each pass is scored before it is trained";
  refuse(!job.data.eval.empty(), "data.eval", scored);
  refuse(job.data.holds_out(), "data.holdout", scored);
  refuse(job.evaluation.every_steps.has_value(), "evaluation.every_steps", scored);
  refuse(job.data.stream, "data.stream", scored);
  refuse(job.data.local, "data.local", "one worker looks for each pass on behalf of all");
  refuse(!job.checkpoint.at_end, "checkpoint.at_end: false", "each pass ends in a checkpoint");
  refuse(job.averages(), "optimizer.average", "a delta has only the rows that were trained");
  for (const optim::Optimizer& optimizer : job.optimizers) {
    if (optimizer.schedule.needs_horizon())
      train.fail(
          "dated data has no end for this schedule to run to; give it a `length`, and the unit "
          "`steps`");
  }
}

}  // namespace

void check_conflicts(const Job& job, const Value& source) {
  if (!job.strategy.sync && job.layout.has_any(Home::kWorkers)) {
    job.parameters.fail("home: workers needs a synchronous job; set strategy.sync: true");
  }
  if (job.strategy.exchange.splits && !job.layout.has_any(Home::kShards)) {
    source["strategy"]["runtime_split_send_recv"].fail(
        "every worker holds all of this model, so there are no requests; remove this");
  }
  check_dense_strategies(job, source["strategy"]);
  job.strategy.allreduce.check(source["strategy"], job.layout.has_any(Home::kWorkers));
  check_passes(job, source);
  check_tables(job, source);
  check_data(job, source);
  check_recovery(job, source);
  check_optimizers(job, source);

  // The rows of a batch, or of a merge, are found by 32-bit offsets.
  const size_t batch = job.trainer.lane_batch(job.trainer.choose_lanes(1));
  const size_t merged = job.strategy.exchange.is_geo() ? 1 : job.strategy.exchange.most_merged(1);
  if ((merged * batch * job.layout.sparse_columns + 1) * job.layout.widest_row() > UINT32_MAX) {
    throw InputError(
        "a batch of {} rows needs over 16 GiB of embeddings; lower trainer.batch_size{}",
        merged * batch, merged > 1 ? " or strategy.max_merge_var_num" : "");
  }
}

}  // namespace flotilla::roles
