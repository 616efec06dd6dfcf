#include "roles/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::roles {
namespace {

using data::Split;

data::Order training_order(const Job& job, size_t lanes, RowCounts rows) {
  const auto seed = static_cast<uint64_t>(job.trainer.seed);
  const auto window = static_cast<uint64_t>(job.trainer.shuffle ? job.trainer.shuffle_window : 0);
  return {Split(rows.train, job.data.holdout, seed),
          {lanes, job.trainer.lane_batch(lanes), window, seed}};
}

data::Order evaluation_order(const Job& job, size_t lanes, RowCounts rows) {
  const auto seed = static_cast<uint64_t>(job.trainer.seed);
  const Split held(rows.train, job.data.holdout, seed, Split::Side::kHeld);
  return {job.data.holdout > 0 ? held : Split(rows.eval), {lanes, job.trainer.lane_batch(lanes)}};
}

const char* kind_of(const Strategy& strategy) {
  if (strategy.sync) return "synchronous";
  if (strategy.exchange.is_geo()) return "geo";
  return strategy.exchange.has_barrier ? "half-asynchronous" : "asynchronous";
}

}  // namespace

Plan::Plan(const Job& job, size_t lanes, RowCounts rows)
    : training_(training_order(job, lanes, rows)),
      evaluation_(evaluation_order(job, lanes, rows)),
      steps_(training_.steps_per_epoch() * static_cast<uint64_t>(job.trainer.epochs)),
      bad_row_limit_(job.data.bad_row_limit(rows.train + rows.eval)) {
  if (rows.train == 0) throw InputError("data.train: its files hold no rows; name some that do");
  if (steps_ == 0) throw InputError("data.holdout leaves no rows to train on; lower it");
}

std::string Plan::describe() const {
  return fmt::format("data: {} to train on, in {} per epoch and {} in all; {} to evaluate",
                     counted(training_.rows(), "row"), counted(training_.steps_per_epoch(), "step"),
                     with_commas(steps_), counted(evaluation_.rows(), "row"));
}

std::vector<std::string> describe_batches_and_promises(const Job& job, size_t lanes, bool on_gpus) {
  const size_t batch = job.trainer.lane_batch(lanes);
  std::string same_model = "no, the job is asynchronous";
  if (job.strategy.sync) {
    same_model = job.trainer.lanes ? "yes" : fmt::format("once you set trainer.lanes: {}", lanes);
    if (on_gpus) same_model += ", up to rounding; on GPUs only the same cluster repeats its bits";
  }
  return {fmt::format("{} training: {} of {} each, a global batch of {}", kind_of(job.strategy),
                      counted(lanes, "lane"), counted(batch, "row"), with_commas(lanes * batch)),
          "promise: the same model on any cluster: " + same_model,
          std::string("promise: the same model after a crash: ") +
              (!job.strategy.sync ? "no, but every row is trained once"
               : on_gpus          ? "up to rounding"
                                  : "yes"),
          fmt::format("promise: no hang: yes, a lost node is named within {} s and a stuck one "
                      "after {} s",
                      job.cluster.node_timeout, job.cluster.progress_timeout)};
}

size_t worker_threads(size_t cores, size_t workers) {
  return std::max<size_t>(1, cores / workers);
}

size_t default_lanes(const Job& job, size_t computers, size_t workers) {
  return job.trainer.choose_lanes(computers * job.cluster.max_workers.value_or(workers) / workers);
}

// Synchronous workers rest while pservers work. Beside asynchronous ones, which need the cores far
// more, pservers take a quarter as many threads.
size_t server_threads(size_t cores, size_t workers, size_t servers, bool synchronous) {
  return std::max<size_t>(1, cores / servers / (workers > 0 && !synchronous ? 4 : 1));
}

}  // namespace flotilla::roles
