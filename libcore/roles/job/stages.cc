#include "roles/job/stages.h"

#include <cmath>

#include "base/text.h"
#include "graph/cuts.h"
#include "roles/job/sizing.h"

namespace flotilla::roles {
namespace {

size_t wanted_stages(const Job& job, size_t workers) {
  if (!job.strategy.step.pipelines) return 1;
  if (!job.staging.empty()) return job.staging.back() + 1;
  return static_cast<size_t>(job.strategy.step.stages.value_or(workers));
}

std::string why_no_more_stages(const Job& job) {
  return fmt::format(
      "the model's {} can make at most {}, as embeddings stay in the first and layers that share "
      "weights in one",
      counted(job.graph->layers().items.size(), "layer"),
      counted(graph::most_stages(*job.graph), "stage"));
}

void check_pipeline_pairs(const Job& job, const config::Value& source) {
  const auto refuse = [&](bool applies, const config::Value& key, const char* why) {
    if (applies) refuse_pair(key, "strategy.mode: pipeline", why);
  };
  const config::Value& strategy = source["strategy"];
  const Strategy& own = job.strategy;
  if (const char* field = own.step.lane_field())
    refuse(true, strategy[field], "its lanes would have state in every stage");
  refuse(own.elastic, strategy["elastic"], "each stage needs its workers");
  refuse(own.passes.syncs_batch_norm, strategy["sync_batch_norm"],
         "lanes cannot meet while they are at different micro-batches");
  refuse(job.data.local, source["data"]["local"], "every stage reads the same rows");
  refuse(!job.layout.dense_runs(Home::kShards).empty(), source["parameters"],
         "its stages hold the dense parameters, so none has the home pservers");
  const train::WatchOptions& watch = job.trainer.watch;
  refuse(!watch.dump_param.empty(), source["trainer"]["dump_param"], "its last stage writes dumps");
  refuse(
      std::ranges::count(watch.dumped_fields, train::Field::Kind::kLayer, &train::Field::kind) > 0,
      source["trainer"]["dump_fields"], "its last stage writes dumps, and may lack a layer");
}

void check_heter(const Job& job, const config::Value& source) {
  const auto refuse = [&](bool applies, const config::Value& key, const char* why) {
    if (applies) refuse_pair(key, "strategy.mode: heter", why);
  };
  const train::ExchangeOptions& exchange = job.strategy.exchange;
  if (exchange.is_geo() || exchange.shares_weights())
    source["strategy"]["mode"].fail(
        "heter pushes each batch as it comes back, so it does not go with async_k_step, a queue of "
        "gradients or trainer.device_worker; remove those");
  refuse(job.strategy.passes.syncs_batch_norm, source["strategy"]["sync_batch_norm"],
         "an accelerator takes each lane's batch alone");
  refuse(job.layout.has_any(Home::kWorkers), source["parameters"],
         "accelerators pull the dense parameters, so none has the home workers");
  const train::WatchOptions& watch = job.trainer.watch;
  for (const auto& [key, is_on] : {std::pair{"stat_vars", !watch.stat_vars.empty()},
                                   {"dump_fields", !watch.dump_fields.empty()},
                                   {"dump_param", !watch.dump_param.empty()},
                                   {"check_nan", watch.check_nan}})
    refuse(is_on, source["trainer"][key], "the layers run away from the worker that watches them");
}

}  // namespace

graph::Staging settle_stages(const Job& job, const config::Value& source) {
  const train::StepOptions& step = job.strategy.step;
  if (!step.pipelines && !job.strategy.is_heter()) return {};
  if (job.graph->signature().heads[0].loss == backend::Loss::kRetrieval)
    throw InputError(
        "strategy.mode: {} does not go with a retrieval layer, which needs the ids that only the "
        "lookups have; choose another mode",
        step.pipelines ? "pipeline" : "heter");
  step.pipelines ? check_pipeline_pairs(job, source) : check_heter(job, source);
  if (!step.pipelines) return {};
  const config::Value& strategy = source["strategy"];
  graph::Staging staging = job.graph->written_staging();
  if (!step.cuts.empty() && !staging.empty())
    refuse_pair(strategy["pipeline_cuts"], "the layers' `stage` keys", "each gives the cut");
  if (!step.cuts.empty())
    staging = graph::staging_at(*job.graph, step.cuts, strategy["pipeline_cuts"]);
  if (step.stages && !staging.empty() && *step.stages != staging.back() + 1)
    strategy["pipeline_stages"].fail(fmt::format(
        "{} make {}; remove this", step.cuts.empty() ? "the layers' `stage` keys" : "the cuts",
        counted(staging.back() + 1, "stage")));
  if (staging.empty() && std::cmp_greater(step.stages.value_or(1), graph::most_stages(*job.graph)))
    strategy["pipeline_stages"].fail(why_no_more_stages(job) + "; lower this");
  const size_t rows = job.trainer.lane_batch(job.trainer.choose_lanes(1)) / step.batches();
  if (std::cmp_greater(step.micro_batches, rows))
    strategy["pipeline_micro_batch"].fail(
        fmt::format("this is the number of micro-batches, and a batch has only {}; lower it",
                    counted(rows, "row")));
  return staging;
}

void check_stages(const Job& job, size_t workers) {
  const size_t stages = wanted_stages(job, workers);
  if (stages > 1 && !job.layout.has_any(Home::kWorkers))
    throw InputError(
        "this model has no dense parameter for a pipeline's stages to hold; choose strategy.mode "
        "ps "
        "or collective");
  if (workers % stages != 0)
    throw InputError(
        "the pipeline has {}, which does not divide {}; set MS_WORKER_NUM, or --workers, to a "
        "multiple of {}, or change the number of stages",
        counted(stages, "stage"), counted(workers, "worker"), stages);
  if (job.staging.empty() && stages > graph::most_stages(*job.graph))
    throw InputError(
        "each of the {} workers would be a stage, but {}; set strategy.pipeline_stages to a "
        "smaller "
        "number that divides {}",
        workers, why_no_more_stages(job), workers);
}

size_t count_stages(const Job& job, size_t workers) {
  return std::min(wanted_stages(job, workers), workers);
}

graph::Staging cut_stages(const Job& job, size_t stages, size_t lanes,
                          const backend::Device& device, Pulse& pulse) {
  const graph::Graph& graph = *job.graph;
  if (stages == 1) return graph::Staging(graph.nodes().size());
  if (!job.staging.empty()) return job.staging;
  const train::StepOptions& step = job.strategy.step;
  const size_t rows = step.micro_rows(job.trainer.lane_batch(lanes) / step.batches());
  return cut_by_cost(job, stages,
                     graph::measure_costs(graph, job.strategy.passes, device, rows, pulse),
                     device.is_host() ? static_cast<double>(usable_memory()) : HUGE_VAL);
}

// A quarter of the memory is left for activations and for saving.
graph::Staging cut_by_cost(const Job& job, size_t stages, std::vector<double> seconds,
                           double memory) {
  const graph::Graph& graph = *job.graph;
  graph::Costs costs{std::move(seconds), std::vector<double>(graph.nodes().size()), 0.75 * memory};
  for (size_t node = 1; node < graph.nodes().size(); ++node) {
    for (const size_t p : graph.nodes()[node].parameters)
      costs.bytes[node] += static_cast<double>((2 + job.optimizers[p].state_size()) *
                                               job.layout.parameters[p].size() * sizeof(float));
  }
  return graph::choose_staging(graph, costs, stages);
}

Job job_of_stage(Job job, const graph::Staging& staging, size_t stage) {
  if (staging.empty()) return job;
  job.graph = std::make_shared<graph::Graph>(job.graph->stage(staging, stage));
  Layout layout = job.graph->layout();
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    Parameter& own = layout.parameters[p];
    own.initializer = job.layout.parameters[p].initializer;
    if (own.home != Home::kElsewhere) own.home = job.layout.parameters[p].home;
  }
  layout.tables = job.layout.tables;
  job.layout = std::move(layout);
  for (auto* nodes : {&job.strategy.passes.watched, &job.strategy.passes.checkpoint_nodes})
    std::erase_if(*nodes, [&](size_t node) { return staging[node] != stage; });
  return job;
}

std::vector<std::string> describe_stages(const Job& job, const graph::Staging& staging) {
  std::vector<std::string> lines;
  for (const std::vector<std::string>& names : graph::layers_by_stage(*job.graph, staging)) {
    const graph::Graph own = job.graph->stage(staging, lines.size());
    const size_t floats = own.layout().dense_size;
    const std::string passed =
        own.exports().width > 0
            ? fmt::format("; it passes on {} a row", counted(own.exports().width, "float"))
            : "";
    lines.push_back(fmt::format(
        "stage {}: {}, with {} of dense weights{}", lines.size(),
        names.size() > 6 ? fmt::format("{} up to {}", counted(names.size(), "layer"), names.back())
                         : join(names),
        bytes_text(floats > 1 ? static_cast<double>(floats * sizeof(float)) : 0), passed));
  }
  return lines;
}

}  // namespace flotilla::roles
