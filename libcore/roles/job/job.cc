#include "roles/job/job.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/yaml.h"
#include "data/fit.h"
#include "roles/job/aliases.h"
#include "roles/job/conflicts.h"
#include "roles/job/own_loop.h"
#include "roles/job/parameter_rules.h"
#include "roles/job/signature.h"
#include "roles/job/stages.h"
#include "roles/job/table_rules.h"

namespace flotilla::roles {
namespace {

using config::Scope;
using config::Value;

Value without_stages(Value layers) {
  for (Value& layer : layers.items) layer.take("stage");
  return layers;
}

// What affects the model. Micro-batches do if an op compares the rows of one.
Value with_micro_batches(const Job& job, Value written) {
  if (job.graph->mixes_rows() && job.strategy.step.micro_batches > 1)
    written.entry("strategy")
        .set("pipeline_micro_batch", config::encode(job.strategy.step.micro_batches));
  return written;
}

// The job as it acts, however it was spelled.
Value canonical(const Job& job, Scope scope) {
  Value parameters = Value::map();
  for (size_t p = 0; p < job.layout.parameters.size(); ++p) {
    const Parameter& parameter = job.layout.parameters[p];
    parameters.entry(parameter.name)
        .set("optimizer", Value::string(job.optimizers[p].describe()))
        .set("initializer", Value::string(describe(parameter.initializer)));
    if (scope == Scope::kModel) continue;
    parameters.entry(parameter.name).set("home", Value::string(describe(parameter.home)));
  }
  for (const auto& [parameter, source] : job.pretrained)
    parameters.entry(job.layout.parameters[parameter].name)
        .set("vectors", Value::string(source.path))
        .set("vector_keys", Value::string(source.keys));
  Value tables = Value::map();
  for (size_t t = 0; t < job.policies.size(); ++t) {
    table::Policy policy = job.policies[t];
    policy.keep_keys &= scope != Scope::kModel;
    tables.set(job.layout.tables[t].name, config::written(policy));
  }
  return with_micro_batches(job, job.write_layers(scope))
      .set("tables", tables)
      .set("optimizer", {})
      .set("parameters", parameters);
}

// Leaving out the defaults keeps a job's hash when a release adds an option.
Value without_defaults(const Value& value, const Value& defaults) {
  if (!value.is_map()) return config::first_difference(value, defaults) ? value : Value();
  Value result;
  for (const std::string& name : value.names) {
    Value rest = without_defaults(value[name], defaults[name]);
    if (!rest.is_null()) result.set(name, std::move(rest));
  }
  return result;
}

}  // namespace

Value JobArguments::load() const {
  JobOptions options;
  config::Section section;
  options.declare(section);
  Value job = Value::map();
  const auto add = [&](Value part) {
    translate_aliases(part);
    if (part["data"]["label"].is_list())
      part.entry("data").set("labels", part.entry("data").take("label"));
    section.expand(part);
    config::merge(job, part);
  };
  for (const std::string& file : files) {
    const Value part = config::load_yaml(file);
    if (part.is_null()) continue;
    if (!part.is_map())
      part.fail(
          "this is not a job; expected sections such as 'data:'. For data, `worker init` writes "
          "one");
    add(part);
  }
  for (const std::string& text : settings) add(config::parse_assignment(text));
  for (const std::string& text : assignments) add(config::parse_assignment(text));
  return job;
}

void JobOptions::declare(config::Section& section) {
  strategy.declare(section.section("strategy", "How the cluster works together."));
  data.declare(section.section("data", "The files, and what their columns mean."));
  config::Section& network =
      section.section("model", "A preset with its settings, or your own layers.");
  model.declare(network);
  network.add("declared", declared,
              "With `trainer.own_loop`, its [parameters](#modeldeclared). Unset: as the programs "
              "declare them.");
  optimizer.declare(section.section(
      "optimizer", "The default for all parameters. In a table only touched rows move.", "type"));
  section.add("parameters", parameters, "A list of [overrides](#parameters), applied in order.");
  section.add("tables", tables, "How the rows of [some tables](#tables) come, go and are stored.");
  config::Section& inner = section.section("trainer", "Passes, batches and threads.");
  trainer.declare(inner);
  strategy.exchange.declare_in_trainer(inner);
  evaluation.declare(section.section(
      "evaluation", "[What is measured](evaluation.md), how often, and when to stop."));
  checkpoint.declare(
      section.section("checkpoint", "[Saving](recovery.md) a run that is under way."));
  cluster.declare(section.section("cluster", "Time-outs, copies, size and security."));
  passes.declare(
      section.section("passes", "Which [days or hours](daily.md) of dated data are trained."));
  publish.declare(
      section.section("publish", "What is [published](daily.md#publishing) after each."));
}

Value JobOptions::write(Scope scope) const {
  JobOptions copy = *this;
  config::Section section;
  copy.declare(section);
  Value all = section.write(scope);
  if (trainer.own_loop) return own_loop_keys(all);
  all.entry("model").take("declared");
  all.entry("trainer").take("own_loop");
  for (const auto& [name, usual] : {std::pair{"passes", config::written(data::PassOptions())},
                                    std::pair{"publish", config::written(PublishOptions())}}) {
    if (!has_passes() && !config::first_difference(all[name], usual)) all.take(name);
  }
  return all;
}

bool JobOptions::has_passes() const {
  return std::ranges::any_of(data.train, data::DatedPath::is_dated);
}

Job::Job(const Value& source) : sets_verbatim(!source["data"]["verbatim"].is_null()) {
  config::Section section;
  declare(section);
  section.read(source);
  strategy.resolve(source);
  optimizer.resolve(source["optimizer"]);
  if (trainer.own_loop) {
    settle_own_loop(*this, source);
    return;
  }
  if (!declared.is_null()) declared.fail("this is for trainer.own_loop; set that, or remove this");
  data.resolve(source["data"]);
  trainer.resolve(source["trainer"]);
  trainer.merged_batches = strategy.step.batches();
  const graph::Signature signature = resolve_signature(data, model, source);
  graph = std::make_shared<graph::Graph>(model.layer_list(signature), signature);
  check_model(*graph, data, source);
  layout = graph->layout();
  for (Parameter& p : layout.parameters) {
    // Workers that meet over statistics need the ties that a replica brings.
    const bool is_shared = p.statistic && strategy.passes.syncs_batch_norm && strategy.sync;
    if (!p.sparse && (strategy.has_dense_on_workers() || is_shared)) p.home = Home::kWorkers;
  }
  optimizers = apply_rules(parameters, optimizer, layout);
  pretrained = settle_pretrained(parameters, layout);
  policies = apply_table_rules(tables, graph->signature(), layout);
  for (size_t p = 0; p < optimizers.size() && strategy.passes.has_stale_weights; ++p) {
    const Parameter& own = layout.parameters[p];
    if (own.statistic && !own.sparse) optimizers[p].l2 = static_cast<double>(own.statistic->uses);
  }
  strategy.large_batch.apply(source["strategy"], layout, optimizers);
  trainer.watch.resolve(source, *graph, data.id || data.content);
  strategy.passes.watched = trainer.watch.nodes();
  strategy.passes.resolve(source["strategy"], *graph);
  evaluation.resolve(source["evaluation"], graph->signature());
  staging = settle_stages(*this, source);
  check_conflicts(*this, source);
}

bool Job::averages() const {
  return std::ranges::any_of(optimizers, &optim::Optimizer::averages);
}

uint64_t Job::full_every() const {
  return static_cast<uint64_t>(checkpoint.full_every.value_or(has_passes() ? 8 : 1));
}

checkpoint::Retention Job::retention() const {
  return {static_cast<size_t>(checkpoint.keep_last),
          static_cast<size_t>(checkpoint.keep_passes.value_or(7))};
}

bool Job::shrinks() const {
  return std::ranges::any_of(policies, &table::Policy::shrinks);
}

bool Job::needs_host_tables() const {
  return trainer.host_tables || tracks_changes() || !cluster.spill_dir.empty() ||
         !std::ranges::all_of(policies, &table::Policy::is_plain);
}

data::Feature Job::feature_of(size_t table) const {
  return data.feature(graph->signature().sparse_columns[layout.tables[table].columns[0]]);
}

Value Job::load_source(const JobArguments& arguments) {
  if (arguments.files.empty() && arguments.assignments.empty()) {
    throw InputError(
        "there is no job; name a YAML file on the command line or in MS_STRATEGY_FILE");
  }
  Value source = arguments.load();
  if (source.names.empty())
    throw InputError("the job in {} is empty; write its data and model there",
                     join(arguments.files));
  return source;
}

void Job::check_cluster(size_t workers, size_t servers) const {
  strategy.check_cluster(servers);
  if (trainer.own_loop && std::cmp_not_equal(trainer.lanes.value_or(workers), workers))
    throw InputError("trainer.lanes: each program is one lane, and there are {}; remove it",
                     workers);
  if (strategy.is_heter()) check_accelerators(workers - 1);
  if (std::cmp_less(workers, cluster.min_workers.value_or(1)) ||
      std::cmp_greater(workers, cluster.max_workers.value_or(INT64_MAX))) {
    throw InputError(
        "the job starts with {}, which is not within cluster.min_workers and cluster.max_workers; "
        "change MS_WORKER_NUM, or --workers",
        counted(workers, "worker"));
  }
  check_stages(*this, workers);
  strategy.allreduce.check_ranks(std::min(workers / count_stages(*this, workers),
                                          static_cast<size_t>(trainer.lanes.value_or(workers))));
}

void Job::check_accelerators(size_t count) const {
  if (strategy.is_heter() && count == 0)
    throw InputError(
        "strategy.mode heter needs an accelerator; give `launch` --accelerators 1, or start a "
        "worker with MS_WORKER_KIND=accelerator, and count both kinds in MS_WORKER_NUM");
  if (!strategy.is_heter() && !strategy.is_auto && count > 0)
    throw InputError(
        "only strategy.mode heter has accelerators; set that, or leave out --accelerators and "
        "MS_WORKER_KIND");
}

Value Job::write_layers(Scope scope) const {
  JobOptions copy = *this;
  copy.model.layers = scope == Scope::kModel ? without_stages(graph->layers()) : graph->layers();
  return copy.write(scope);
}

std::string Job::scoring_yaml(const std::string& fit) const {
  if (trainer.own_loop) {
    Value shapes = declared;  // The rest may not stand without the job's other keys.
    for (Value& entry : shapes.items) {
      for (const char* key : {"optimizer", "initializer"}) entry.take(key);
    }
    return config::to_yaml(declaring(shapes));
  }
  JobOptions copy = *this;
  copy.model.layers = without_stages(graph->layers());
  copy.data = data::with_fit(data, fit);
  copy.evaluation = {.group_by = evaluation.group_by,
                     .slices = evaluation.slices,
                     .weighted = evaluation.weighted,
                     .recall_at = evaluation.recall_at};
  // Files of these formats say what they are, so the model may be given any.
  if (data.format != input::Format::kTsv &&
      (data.format <= input::Format::kJsonLines || data.format >= input::Format::kParquet))
    copy.data.format = input::Format::kAuto;
  const bool has_times = std::ranges::any_of(
      data.described, [](const auto& each) { return each.second.time != data::TimePart::kNone; });
  if (!has_times) copy.data.time_format.reset();
  Value all = copy.write();
  for (const std::string& key : split(
           "train eval holdout holdout_by holdout_from id content stream local in_memory s3", ' '))
    all.entry("data").take(key);
  return config::to_yaml(Value::map()
                             .set("data", all["data"])
                             .set("model", all["model"])
                             .set("evaluation", all["evaluation"]));
}

std::string Job::hash() const {
  JobOptions copy = *this;
  copy.parameters = without_homes(parameters);
  copy.data.verbatim &= sets_verbatim;
  copy.model.layers = without_stages(model.layers);
  const Value own = without_defaults(with_micro_batches(*this, copy.write(Scope::kModel)),
                                     JobOptions().write(Scope::kModel));
  return fmt::format("{:012x}", hash_text(config::to_line(own)) >> 16);
}

std::optional<config::Difference> Job::difference(const Job& other, Scope scope) const {
  auto real = config::first_difference(canonical(*this, scope), canonical(other, scope));
  if (!real || !(real->key.starts_with("model") || real->key.starts_with("parameters")))
    return real;
  // Users know the model and its optimizers by the keys that they wrote.
  const Value own = write(scope);
  const Value others = other.write(scope);
  for (const char* name : {"model", "optimizer", "parameters"}) {
    auto written = config::first_difference(Value::map().set(name, own[name]),
                                            Value::map().set(name, others[name]));
    if (written) return written;
  }
  return real;
}

Value load_stored_job(const std::string& file) {
  Value source = config::load_yaml(file);
  if (source["data"]["verbatim"].is_null() && source["trainer"]["own_loop"].is_null())
    source.entry("data").set("verbatim", config::encode(true));
  return source;
}

std::string job_reference() {
  JobOptions options;
  config::Section section;
  options.declare(section);
  return fmt::format(
      "# Job reference\n\n"
      "Every key of the [job file](job-file.md). `ms-sched reference` prints this page from the\n"
      "declarations that read the keys.\n{}\n"
      "## `parameters`\n\nThe keys of one override. With both `name` and `kind`, both must match.\n"
      "{}\n## `tables`\n\nThe keys of [one entry](tables.md), whose name is a table's or one of "
      "its "
      "columns', a range or a glob.\n"
      "{}\n{}\n## Layers\n\nThe keys of one entry of `model.layers`.\n{}\n"
      "## `model.declared`\n\nThe keys of one entry, which the [client](own-loop.md) writes.\n{}\n"
      "## Paddle's later spellings\n\n{}",
      section.reference(), rule_reference(), table_rule_reference(), data::entry_reference(),
      graph::layer_reference(), declaration_reference(), alias_reference());
}

}  // namespace flotilla::roles
