#include <fmt/ranges.h>

#include "base/host.h"
#include "base/resources.h"
#include "base/text.h"
#include "config/yaml.h"
#include "roles/commands/commands.h"
#include "roles/job/sizing.h"
#include "roles/job/stages.h"
#include "roles/node/worker_device.h"
#include "roles/run/first_model.h"
#include "roles/run/job_files.h"
#include "roles/run/job_info.h"
#include "roles/run/output_folder.h"
#include "train/tally.h"

namespace flotilla::roles {
namespace {

constexpr uint64_t kRowsParsed = 1000;

struct CheckedData {
  std::string description;
  IdCensus ids;
  data::DataOptions fitted;
};

// Counts every file, parses the first rows to catch a wrong label or column, and samples the rest.
// A job that streams is checked as if it did not, unless its rows can be read only once.
std::optional<CheckedData> check_data(Job job, size_t lanes) {
  Pulse pulse;
  const bool streams = job.data.stream;
  JobFiles files(job, pulse);
  if (std::ranges::count(files.all, input::FileInfo::Kind::kPipe, &input::FileInfo::kind) > 0)
    return std::nullopt;
  job.data.local |= std::exchange(job.data.stream, false);  // Which holds rows out in the same way.
  files.count_all();
  const Plan plan(job, lanes, {{files.rows()}});
  uint64_t bad_rows = 0;
  const auto count = [&](const data::BadRow& bad) {
    train::check_bad_rows(++bad_rows, plan.bad_row_limit(), bad.what());
  };
  const data::Dataset training = files.training();
  const data::Dataset evaluation = files.evaluation();
  for (const data::Dataset* dataset : {&training, &evaluation}) {
    data::Dataset::Cursor cursor(*dataset, files.patience);
    data::Examples examples(dataset->recipe());
    for (uint64_t row = 0; row < std::min(kRowsParsed, dataset->rows()); ++row) {
      try {
        cursor.read(row, examples);
      } catch (const data::BadRow& bad) {
        if (dataset == &training || !job.data.splits_rows()) count(bad);
      }
    }
  }
  const auto count_if_new = [&](uint64_t row, const data::BadRow& bad) {
    if (row >= kRowsParsed) count(bad);
  };
  const std::string pass =
      job.has_passes()
          ? "pass " + data::PassFinder(job.data, job.passes, files.patience).earliest() +
                ", the first; "
          : "";
  return {{pass + plan.describe() +
               (streams ? "; streaming takes more steps if its files are uneven" : ""),
           IdCensus::of_data(job, training, plan.training(), files.patience, count_if_new),
           files.training_recipe().options}};
}

std::vector<std::string> check_start(const Job& job, Pulse& pulse) {
  std::vector<std::string> lines;
  if (!job.trainer.init_from.empty()) {
    const FirstModel model(job);
    model.verify(pulse);
    lines = model.describe();
  }
  std::ranges::move(load_pretrained(job, nullptr, pulse), std::back_inserter(lines));
  return lines;
}

// As comments, since a job that has them is another job.
std::vector<std::string> describe_fit(const data::DataOptions& options,
                                      const data::DataOptions& fitted) {
  if (!data::needs_fit(options)) return {};
  std::vector<std::string> lines{"taken from the data:"};
  if (fitted.holdout_from) lines.push_back("  holdout_from: " + *fitted.holdout_from);
  for (const std::string& name : fitted.features.names) {
    if (config::first_difference(fitted.features[name], options.features[name]))
      lines.push_back(fmt::format("  {}: {}", name, config::to_line(fitted.features[name])));
  }
  return lines;
}

std::vector<std::string> describe_parameters(const Job& job, const char* shards) {
  std::vector<std::string> lines{"parameters:"};
  size_t width = 0;
  for (const Parameter& p : job.layout.parameters) width = std::max(width, p.name.size());
  for (size_t i = 0; i < job.layout.parameters.size(); ++i) {
    const Parameter& p = job.layout.parameters[i];
    const std::string shape =
        fmt::format("{}{}", p.sparse ? "ids x " : "", fmt::join(p.shape, " x "));
    lines.push_back(fmt::format(
        "  {:<{}}  {:<6}  {:<11}  {:<17}  {}", p.name, width, p.sparse ? "sparse" : "dense", shape,
        p.home == Home::kShards       ? shards
        : job.strategy.step.pipelines ? "in its stage"
                                      : "on every worker",
        p.statistic && !job.optimizers[i].frozen ? "follows the data"
                                                 : job.optimizers[i].describe()));
  }
  lines.emplace_back("update blocks, of which those of one kind run in parallel:");
  for (std::string& line : optim::Program(job.layout, job.optimizers).describe())
    lines.push_back(std::move(line));
  return lines;
}

std::vector<std::string> describe_passes(const Job& job, size_t lanes) {
  const size_t rows = job.trainer.lane_batch(lanes) / job.trainer.merged_batches;
  std::vector<std::string> lines{fmt::format(
      "passes, with the ops and the activations of a batch of {}:", counted(rows, "row"))};
  for (const graph::PassEffect& each :
       graph::measure_passes(*job.graph, job.strategy.passes, rows)) {
    lines.emplace_back(
        trim(fmt::format("  {:<24}  {:>8}  {:>9}  {}",
                         each.field.empty() ? "as written" : each.field, counted(each.ops, "op"),
                         bytes_text(static_cast<double>(each.activation_bytes)), each.remark)));
    lines.back().insert(0, "  ");
  }
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    if (job.strategy.step.compresses(job.layout.parameters[p], job.optimizers[p]))
      lines.push_back("  dgc compresses " + job.layout.parameters[p].name);
  }
  for (std::string& line : describe_unused_strategies(job, lanes)) lines.push_back(std::move(line));
  return lines;
}

void print_with_plan(std::string text, const std::vector<std::string>& plan) {
  for (const std::string& line : plan) text += fmt::format("# {}\n", printable(line));
  print(text);
}

void check_own_loop(const Job& job, const CheckOptions& options) {
  if (options.prints_dot || options.prints_job_info || options.table_rows)
    throw InputError(
        "trainer.own_loop: the network and the data are the program's; leave out --dot, --job-info "
        "and --table-rows");
  std::vector<std::string> plan =
      describe_batches_and_promises(job, options.workers.value_or(1), false);
  std::ranges::move(job.is_open() ? std::vector<std::string>{"the programs declare the parameters"}
                                  : describe_parameters(job, "in shards"),
                    std::back_inserter(plan));
  print_with_plan(config::to_yaml(job.write()) + "\n", plan);
}

}  // namespace

void check(const JobArguments& arguments, const CheckOptions& options) {
  Job job = Job::load(arguments);
  inherit_spelling(job, arguments.output);
  const bool on_cluster = options.workers || options.servers || options.accelerators;
  const size_t workers = options.workers.value_or(1);
  const size_t servers =
      options.servers.value_or(options.accelerators > 0U ? 1 : job.strategy.default_servers());
  const size_t accelerators = options.accelerators.value_or(0);
  if (on_cluster) job.check_accelerators(accelerators);
  if (on_cluster) job.check_cluster(workers + accelerators, servers);
  if (job.trainer.own_loop) return check_own_loop(job, options);
  const auto threads = static_cast<size_t>(job.trainer.thread_num.value_or(
      worker_threads(Cgroup().allowed_cores(usable_cores().size()), workers)));
  // Workers may have GPUs that this host lacks.
  const WorkerDevice device(job.trainer, false);
  const bool on_gpus = !device.gpus().empty() || job.trainer.device.starts_with("cuda");
  const size_t lanes =
      default_lanes(job, workers * (on_gpus && accelerators == 0 ? 1 : threads), workers);
  Pulse pulse;
  Cast cast{std::vector<std::string>(workers, "localhost"),
            std::vector<std::string>(on_cluster ? servers : 0, "localhost")};
  cast.accelerators.assign(accelerators, "localhost");
  if (job.strategy.step.pipelines)
    cast.staging = cut_stages(job, count_stages(job, workers), lanes, *device.open(0), pulse);
  if (options.prints_job_info || options.prints_dot)
    return print(options.prints_dot ? draw_program(job, cast) : write_job_info(job, cast));

  std::vector<std::string> plan = describe_batches_and_promises(job, lanes, on_gpus);
  plan.insert(plan.begin(), "this host has " + device.describe());
  plan.insert(plan.begin(),
              on_cluster
                  ? fmt::format("plan for {}{} and {} on this host", counted(workers, "worker"),
                                accelerators > 0 ? ", " + counted(accelerators, "accelerator") : "",
                                counted(servers, "pserver"))
                  : "plan for one process on this host");
  if (options.table_rows && job.layout.tables.empty()) {
    throw InputError("--table-rows: this model has no tables; leave the flag out");
  }
  IdCensus ids = IdCensus::at_worst(job.layout, job.trainer.lane_batch(lanes));
  if (job.data.train.empty()) {
    plan.emplace_back("data: not checked, as data.train is not set");
  } else if (auto checked = options.skips_data ? std::nullopt : check_data(job, lanes)) {
    plan.push_back(std::move(checked->description));
    for (std::string& line : describe_fit(job.data, checked->fitted))
      plan.push_back(std::move(line));
    ids = std::move(checked->ids);
  } else {
    plan.emplace_back("data: not checked");
  }
  if (options.table_rows) ids.scale_to(static_cast<double>(*options.table_rows));
  if (!options.skips_data) std::ranges::move(check_start(job, pulse), std::back_inserter(plan));
  plan.push_back("job_hash: " + job.hash());
  const bool has_servers = on_cluster && servers > 0;
  const char* shards = has_servers ? "on pservers" : "among the workers";
  if (on_gpus && workers == 1 && !has_servers && !job.needs_host_tables() &&
      job.strategy.exchange.is_plain())
    shards = "on the GPU";
  for (std::string& line : describe_parameters(job, shards)) plan.push_back(std::move(line));
  for (std::string& line : describe_passes(job, lanes)) plan.push_back(std::move(line));
  if (const std::string why = device.why_not_faster(job.strategy.passes.precision);
      !why.empty() && !on_gpus)
    plan.push_back(why);
  const bool knows_ids = ids.sampled_rows > 0 || options.table_rows || ids.tables.empty();
  const size_t stages = count_stages(job, workers);
  for (size_t stage = 0; stage < stages; ++stage) {
    const Job own = job_of_stage(job, cast.staging, stage);
    const ClusterSize size{
        workers / stages, has_servers ? servers : 0, lanes, threads, on_gpus, stage, stages};
    if (!cast.staging.empty()) plan.push_back(describe_stages(job, cast.staging)[stage]);
    if (!on_gpus && !job.strategy.is_auto) check_memory(own, size, ids.data_rows);
    if (knows_ids)
      std::ranges::move(
          describe_needs(own, size, stage > 0 ? IdCensus{.data_rows = ids.data_rows} : ids),
          std::back_inserter(plan));
  }
  if (!knows_ids)
    plan.emplace_back("estimates of memory and traffic need the data, or --table-rows");
  if (accelerators > 0)
    plan.emplace_back("  a worker's figures include the layers, which its accelerators take over");
  if (job.strategy.is_auto)
    plan.emplace_back("strategy.auto chooses once the cluster has joined; this plan is without it");
  plan.emplace_back("--job-info prints the job's description, and --dot draws its program");

  std::string text;
  if (job.model.layers.is_null()) {
    text = fmt::format("# model.layers spells out the preset {}.\n",
                       job.write()["model"]["preset"].text);
  }
  print_with_plan(text + config::to_yaml(job.write_layers()) + "\n", plan);
}

}  // namespace flotilla::roles
