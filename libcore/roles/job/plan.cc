#include "roles/job/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "roles/job/stages.h"

namespace flotilla::roles {
namespace {

using data::Split;

Split split_of(const Job& job, uint64_t rows, Split::Side side = Split::Side::kKept) {
  return Split(job.data.stream ? data::Order::kEndless : rows,
               job.data.splits_rows() ? job.data.holdout : 0,
               static_cast<uint64_t>(job.trainer.seed), side);
}

data::Order::Options lanes_of(const Job& job, size_t lanes, size_t disks, size_t disk) {
  const auto own = cluster::LaneRange::of_worker(disk, disks, lanes);
  return {.lanes = own.size(),
          .batch_size = job.trainer.lane_batch(lanes),
          .first_lane = own.first,
          .stream_epochs = job.data.stream ? 1U : 0U};
}

// Unshuffled, a step holds neighbouring rows whatever the files are like.
data::Order training_order(const Job& job, size_t lanes, const DataLayout& data, size_t disk) {
  const size_t disks = data.disks.size();
  data::Order::Options options = lanes_of(job, lanes, disks, disk);
  options.shuffle_rows =
      static_cast<uint64_t>(job.trainer.shuffle ? job.trainer.shuffle_window : 0);
  options.seed = static_cast<uint64_t>(job.trainer.seed);
  options.stream_epochs *= static_cast<uint64_t>(job.trainer.epochs);
  for (size_t other = 0; other < disks && disks > 1; ++other) {
    const data::Order alone(split_of(job, data.disks[other].train.rows),
                            lanes_of(job, lanes, disks, other));
    options.least_steps = std::max(options.least_steps, alone.steps_per_epoch());
  }
  const data::Shape& own = data.disks[disk].train;
  return {split_of(job, own.rows), options,
          own.is_random || !job.trainer.shuffle ? std::vector<uint64_t>() : own.units};
}

data::Order evaluation_order(const Job& job, size_t lanes, const DataLayout& data, size_t disk) {
  const bool is_split = job.data.splits_rows();
  const data::Shape& own = is_split ? data.disks[disk].train : data.disks[disk].eval;
  return {split_of(job, own.rows, is_split ? Split::Side::kHeld : Split::Side::kKept),
          data.shares_evaluation ? lanes_of(job, lanes, 1, 0)
                                 : lanes_of(job, lanes, data.disks.size(), disk),
          own.is_random ? std::vector<uint64_t>() : own.units};
}

const char* kind_of(const Strategy& strategy) {
  if (strategy.sync) return "synchronous";
  if (strategy.exchange.is_geo()) return "geo";
  return strategy.exchange.has_barrier ? "half-asynchronous" : "asynchronous";
}

std::string describe_deadlines(const Job& job) {
  return fmt::format(
      "promise: no hang: yes, a lost node is named within {} s and a stuck one after {} s",
      job.cluster.node_timeout, job.cluster.progress_timeout);
}

}  // namespace

Plan::Plan(const Job& job, size_t lanes, const DataLayout& data, size_t disk, uint64_t first_step)
    : training_(training_order(job, lanes, data, disk)),
      evaluation_(evaluation_order(job, lanes, data, disk)),
      disks_(data.disks.size()),
      first_step_(first_step) {
  const char* key = job.data.holdout_from ? "data.holdout_from" : "data.holdout";
  const char* advice = job.data.holdout_from ? "write it as 2024-01-31, and if the column's times "
                                               "are like 20240131, set data.time_format"
                                             : "keep fewer back";
  uint64_t all_rows = 0;
  for (const RowCounts& rows : data.disks) {
    const uint64_t kept = split_of(job, rows.train.rows).size();
    const uint64_t apart =
        data.shares_evaluation && &rows != data.disks.data() ? 0 : rows.eval.rows;
    if (kept == 0 && (job.data.filters_holdout() ? rows.eval.rows : rows.train.rows) > 0)
      throw InputError("{} leaves no rows to train on; {}", key, advice);
    if (kept == 0) throw InputError("data.train: its files hold no rows; name some that do");
    rows_ += kept;
    evaluated_rows_ += job.data.splits_rows() ? rows.train.rows - kept : apart;
    all_rows += job.has_passes() ? apart : rows.train.rows + apart;
  }
  if (job.data.holdout_from && !job.data.stream && evaluated_rows_ == 0)
    throw InputError("{} is after every row; {}", key, advice);
  steps_ = training_.steps_per_epoch() *
           (job.data.stream ? 1 : static_cast<uint64_t>(job.trainer.epochs));
  bad_row_limit_ = job.data.bad_row_limit(all_rows);
  if (job.shrinks())
    period_steps_ =
        static_cast<uint64_t>(job.trainer.shrink_every.value_or(training_.steps_per_epoch()));
  if (job.has_passes()) period_steps_ = steps_;
}

table::Calendar Plan::calendar(uint64_t period) const {
  return {period, first_step_, period_steps_, training_.streams()};
}

std::string Plan::describe() const {
  const std::string where = disks_ > 1 ? " on " + counted(disks_, "disk") : "";
  if (training_.streams())
    return fmt::format("data{}: streamed, so its rows are not counted", where);
  return fmt::format("data{}: {} to train on, in {} per epoch and {} in all; {} to evaluate", where,
                     counted(rows_, "row"), counted(training_.steps_per_epoch(), "step"),
                     with_commas(steps_), counted(evaluated_rows_, "row"));
}

std::vector<std::string> describe_batches_and_promises(const Job& job, size_t lanes, bool on_gpus) {
  const size_t batch = job.trainer.lane_batch(lanes);
  if (job.trainer.own_loop)
    return {
        fmt::format("{} training by {}, each with its own loop", kind_of(job.strategy),
                    counted(lanes, "program")),
        "promise: the same model on any pservers, and after the loss of one that has a replica: " +
            std::string(job.strategy.sync ? "yes" : "no, the job is asynchronous"),
        describe_deadlines(job)};
  std::string same_model = "no, the job is asynchronous";
  if (job.strategy.sync) {
    same_model = job.trainer.lanes ? "yes" : fmt::format("once you set trainer.lanes: {}", lanes);
    if (on_gpus) same_model += ", up to rounding; on GPUs only the same cluster repeats its bits";
    if (!on_gpus && (job.strategy.step.pipelines || job.strategy.is_heter()))
      same_model += ", up to rounding";
  }
  const size_t merged = job.trainer.merged_batches;
  return {
      fmt::format("{} training: {} of {}{} each, a global batch of {}", kind_of(job.strategy),
                  counted(lanes, "lane"), merged > 1 ? fmt::format("{} x ", merged) : "",
                  counted(batch / merged, "row"), with_commas(lanes * batch)),
      "promise: the same model on any cluster: " + same_model,
      std::string("promise: the same model after a crash: ") +
          (!job.strategy.sync ? "no, but every row is trained once"
           : on_gpus || job.strategy.step.pipelines || job.strategy.is_heter() ? "up to rounding"
                                                                               : "yes"),
      describe_deadlines(job)};
}

std::vector<std::string> describe_unused_strategies(const Job& job, size_t lanes) {
  if (job.trainer.own_loop) return {};
  const train::StepOptions& step = job.strategy.step;
  std::vector<std::string> lines;
  const auto note = [&](bool applies, const std::string& field, const char* why) {
    if (applies) lines.push_back(fmt::format("unused: strategy.{}, as {}", field, why));
  };
  const size_t rows = job.trainer.lane_batch(lanes) / step.batches();
  for (const graph::PassEffect& effect :
       graph::measure_passes(*job.graph, job.strategy.passes, rows))
    note(effect.is_idle, effect.field, "it finds nothing to change in this model");
  size_t compressed = 0;
  for (size_t p = 0; p < job.optimizers.size(); ++p)
    compressed += step.compresses(job.layout.parameters[p], job.optimizers[p]) ? 1 : 0;
  note(step.dgc && compressed == 0, "dgc", "no dense parameter has 16,384 weights");
  note(step.local_sgd && lanes == 1, "localsgd", "there is one lane");
  note(step.merges && step.batches() == 1, "gradient_merge", "gradient_merge_k_step is 1");
  if (!step.pipelines && !job.graph->written_staging().empty())
    lines.emplace_back("unused: the layers' `stage`, as strategy.mode is not pipeline");
  return lines;
}

size_t worker_threads(size_t cores, size_t workers) {
  return std::max<size_t>(1, cores / workers);
}

size_t default_lanes(const Job& job, size_t computers, size_t workers) {
  if (job.trainer.own_loop) return workers;
  return job.trainer.choose_lanes(
      std::max<size_t>(1, computers * job.cluster.max_workers.value_or(workers) / workers /
                              count_stages(job, workers)));
}

// Synchronous workers rest while pservers work. Beside asynchronous ones, which need the cores far
// more, pservers take a quarter as many threads.
size_t server_threads(size_t cores, size_t workers, size_t servers, bool synchronous) {
  return std::max<size_t>(1, cores / servers / (workers > 0 && !synchronous ? 4 : 1));
}

}  // namespace flotilla::roles
