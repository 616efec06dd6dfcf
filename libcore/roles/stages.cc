#include "roles/stages.h"

#include <cmath>

#include "base/text.h"
#include "graph/cuts.h"
#include "roles/sizing.h"

namespace flotilla::roles {
namespace {

size_t wanted_stages(const Job& job, size_t workers) {
  if (!job.strategy.step.pipelines) return 1;
  const graph::Staging& written = job.graph->written_staging();
  if (!written.empty()) return written.back() + 1;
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
  if (job.graph->signature().heads[0].loss == backend::Loss::kRetrieval)
    throw InputError(
        "strategy.mode: pipeline does not go with a retrieval layer, which needs the ids that only "
        "the first stage has; choose another mode");
}

}  // namespace

void check_pipeline(const Job& job, const config::Value& source) {
  const train::StepOptions& step = job.strategy.step;
  if (!step.pipelines) return;
  check_pipeline_pairs(job, source);
  const config::Value& strategy = source["strategy"];
  const size_t stages = wanted_stages(job, 1);
  if (step.stages && std::cmp_not_equal(*step.stages, stages))
    strategy["pipeline_stages"].fail(
        fmt::format("the layers' `stage` keys make {}; remove this", counted(stages, "stage")));
  if (job.graph->written_staging().empty() && stages > graph::most_stages(*job.graph))
    strategy["pipeline_stages"].fail(why_no_more_stages(job) + "; lower this");
  const size_t rows = job.trainer.lane_batch(job.trainer.choose_lanes(1)) / step.batches();
  if (std::cmp_greater(step.micro_batches, rows))
    strategy["pipeline_micro_batch"].fail(
        fmt::format("this is the number of micro-batches, and a batch has only {}; lower it",
                    counted(rows, "row")));
}

void check_stages(const Job& job, size_t workers) {
  const size_t stages = wanted_stages(job, workers);
  if (workers % stages != 0)
    throw InputError(
        "the pipeline has {}, which does not divide {}; set MS_WORKER_NUM, or --workers, to a "
        "multiple of {}, or change strategy.pipeline_stages",
        counted(stages, "stage"), counted(workers, "worker"), stages);
  if (job.graph->written_staging().empty() && stages > graph::most_stages(*job.graph))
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
  if (!graph.written_staging().empty()) return graph.written_staging();
  const train::StepOptions& step = job.strategy.step;
  const size_t rows = step.micro_rows(job.trainer.lane_batch(lanes) / step.batches());
  graph::Costs costs{graph::measure_costs(graph, job.strategy.passes, device, rows, pulse),
                     std::vector<double>(graph.nodes().size()),
                     device.is_host() ? 0.75 * static_cast<double>(usable_memory()) : HUGE_VAL};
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
