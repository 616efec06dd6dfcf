#include "roles/agenda.h"

#include <algorithm>

#include "base/text.h"
#include "train/tally.h"

namespace flotilla::roles {
namespace {

using cluster::Member;

std::string describe_files(const Member& worker) {
  return fmt::format("{} sees {}", worker.describe(),
                     DataSize::of(worker.ready.file_bytes).describe());
}

}  // namespace

Agenda::Agenda(const Job& job, const EarlierRun& earlier, cluster::Membership& members,
               Effects& effects, double now)
    : job_(job),
      effects_(effects),
      roster_(job, members, earlier.lanes),
      workers_(roster_.workers()),
      files_(workers_[0]->ready),
      was_trained_(earlier.trained),
      counts_(files_.file_bytes.size()),
      summary_(earlier.trained.value_or(Summary())) {
  check_same_files();
  const std::span<const uint64_t> bytes(files_.file_bytes);
  if (was_trained_) summary_.check_trained_on(DataSize::of(bytes.first(files_.train_files)));
  summary_.training_data = DataSize::of(bytes.first(files_.train_files));
  summary_.evaluation_data = DataSize::of(bytes.subspan(files_.train_files));
  check_same_device(earlier);
  if (!was_trained_) summary_.on_gpus = roster_.uses_gpus();
  summary_.verdict.reset();
  summary_.evaluation = {};
  summary_.bad_evaluation_rows = 0;
  effects_.store_summary(summary_);
  effects_.store_job(roster_.lane_count());

  for (const std::string& line : roster_.describe_devices()) effects_.note(line);
  for (const std::string& line : roster_.describe_unused()) effects_.note(line);
  for (const std::string& line :
       describe_batches_and_promises(job, roster_.lane_count(), roster_.uses_gpus())) {
    effects_.note(line);
  }
  for (Member* host : roster_.hosts()) {
    wire::ServeT task = roster_.serve_task(*host);
    task.trained = was_trained_;
    assign(*host, cluster::message(std::move(task)), now);
  }
  count_files(now);
}

wire::ProgressT Agenda::totals() const {
  wire::ProgressT sum;
  for (const Member* worker : workers_) {
    sum.batches += worker->progress.batches;
    sum.examples += worker->progress.examples;
    sum.loss += worker->progress.loss;
    sum.bad_rows += worker->progress.bad_rows;
  }
  for (const Member* node : roster_.nodes()) sum.table_rows += node->progress.table_rows;
  return sum;
}

Summary Agenda::summary() const {
  Summary summary = summary_;
  if (phase_ == Phase::kTraining && !was_trained_) {
    const wire::ProgressT sum = totals();
    summary.steps = step();
    summary.examples = sum.examples;
    summary.bad_training_rows = sum.bad_rows;
    summary.table_rows = sum.table_rows;
  }
  return summary;
}

void Agenda::check_bad_rows(const Member& reporter) const {
  if (!plan_ || reporter.progress.bad_rows == 0) return;
  const uint64_t earlier = was_trained_ ? summary_.bad_training_rows : 0;
  train::check_bad_rows(earlier + totals().bad_rows, plan_->bad_row_limit(),
                        reporter.progress.last_bad_row);
}

void Agenda::check_same_files() const {
  for (const Member* worker : workers_) {
    if (worker->ready.file_bytes != files_.file_bytes ||
        worker->ready.train_files != files_.train_files) {
      throw InputError("the workers' data differ: {}, and {}; give every worker the same files",
                       describe_files(*workers_[0]), describe_files(*worker));
    }
  }
}

void Agenda::check_same_device(const EarlierRun& earlier) const {
  if (!earlier.on_gpus) return;
  for (const Member* worker : workers_) {
    if (worker->ready.why_no_gpu.empty()) continue;
    throw InputError(
        "this run was on GPUs, and {} would now use its CPUs, as {}; mend that, or set "
        "trainer.device: cpu",
        worker->describe(), worker->ready.why_no_gpu);
  }
}

void Agenda::assign(Member& member, cluster::Message task, double now) {
  ++member.tasks;
  member.advanced_at = now;
  ++open_tasks_;
  effects_.send(member.connection, std::move(task));
}

// Each file goes to the worker that has the fewest bytes so far.
void Agenda::count_files(double now) {
  std::vector<wire::CountT> tasks;
  tasks.reserve(workers_.size());
  for (const Member* worker : workers_) tasks.push_back(roster_.count_task(*worker));
  std::vector<uint64_t> loads(workers_.size());
  for (uint32_t file = 0; file < files_.file_bytes.size(); ++file) {
    const auto least = std::min_element(loads.begin(), loads.end());
    *least += files_.file_bytes[file];
    tasks[static_cast<size_t>(least - loads.begin())].files.push_back(file);
  }
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    assign(*workers_[rank], cluster::message(std::move(tasks[rank])), now);
  }
}

void Agenda::done(Member& member, const wire::DoneT& done, double now) {
  --member.tasks;
  for (const auto& count : done.files) counts_.at(count->file) = *count;
  if (done.metrics && metrics_) metrics_->merge(*done.metrics);
  if (!done.nccl_ids.empty()) nccl_ids_ = done.nccl_ids;
  for (const auto& counter : done.counters) {
    if (!was_trained_) summary_.counters[member.name][counter->name] = counter->value;
  }
  for (const auto& saved : done.saved) {
    if (saved->number == roster_.hosts().size()) parts_.resize(saved->number + 1);
    parts_.at(saved->number) = {{saved->bytes, saved->checksum},
                                {saved->digest_low, saved->digest_high},
                                saved->table_rows};
  }
  if (--open_tasks_ == 0) advance(now);
}

void Agenda::advance(double now) {
  if (phase_ == Phase::kPreparing) return train(now);
  if (phase_ == Phase::kTraining) return was_trained_ ? evaluate(now) : save(now);
  if (phase_ == Phase::kSaving) {
    Digest digest;
    summary_.table_rows = 0;
    for (const checkpoint::Part& part : parts_) {
      digest.add(part.digest);
      summary_.table_rows += part.table_rows;
    }
    summary_.model_digest = digest.hex();
    // First, so that a model is never there without its figures.
    effects_.store_summary(summary_);
    return effects_.commit(parts_);
  }
  if (metrics_) summary_.evaluation = metrics_->evaluation();
  if (job_.graph->signature().loss == backend::Loss::kBinary && summary_.evaluation.examples > 0 &&
      !summary_.evaluation.auc) {
    effects_.note("all evaluated rows have one label, so there is no AUC; check data.label");
  }
  summary_.bad_evaluation_rows = totals().bad_rows - bad_rows_at_evaluation_;
  phase_ = Phase::kFinished;
}

void Agenda::train(double now) {
  RowCounts rows;
  for (size_t file = 0; file < counts_.size(); ++file) {
    (file < files_.train_files ? rows.train : rows.eval) += counts_[file].rows;
  }
  effects_.note(plan_.emplace(job_, roster_.lane_count(), rows).describe());
  if (was_trained_) effects_.note("the model is trained already, so it is only evaluated");
  phase_ = Phase::kTraining;
  training_since_ = now;
  for (Member* worker : workers_) {
    wire::StartT task = roster_.start_task(*worker);
    task.trained = was_trained_;
    task.nccl_ids = nccl_ids_;
    for (const wire::FileCountT& count : counts_) {
      task.files.push_back(std::make_unique<wire::FileCountT>(count));
    }
    assign(*worker, cluster::message(std::move(task)), now);
  }
}

void Agenda::save(double now) {
  summary_ = summary();
  if (summary_.examples == 0) throw InputError("every training row is bad; see `worker preview`");
  summary_.examples_per_second =
      static_cast<double>(summary_.examples) / std::max(1e-6, now - training_since_);
  phase_ = Phase::kSaving;
  parts_.resize(roster_.hosts().size());
  for (Member* node : roster_.nodes()) assign(*node, cluster::message(wire::SaveT()), now);
}

void Agenda::committed(double now) {
  effects_.note("the model is saved");
  evaluate(now);
}

void Agenda::evaluate(double now) {
  phase_ = Phase::kEvaluating;
  bad_rows_at_evaluation_ = totals().bad_rows;
  metrics_.emplace(job_.graph->signature().loss, roster_.lane_count());
  for (Member* worker : workers_) assign(*worker, cluster::message(wire::EvaluateT()), now);
}

}  // namespace flotilla::roles
