#include "roles/agenda.h"

#include <algorithm>

#include "base/text.h"
#include "train/tally.h"

namespace flotilla::roles {
namespace {

using cluster::Member;

size_t rank_of(const Member& member, const std::vector<Member*>& among) {
  return static_cast<size_t>(std::find(among.begin(), among.end(), &member) - among.begin());
}

size_t count_on_same_cores(const Member& member, const std::vector<Member*>& among) {
  return static_cast<size_t>(std::count_if(among.begin(), among.end(), [&](const Member* other) {
    return other->join.host == member.join.host && other->join.cores == member.join.cores;
  }));
}

std::string describe_files(const Member& worker) {
  return fmt::format("{} sees {}", worker.describe(),
                     DataSize::of(worker.ready.file_bytes).describe());
}

}  // namespace

Agenda::Agenda(const Job& job, const EarlierRun& earlier, cluster::Membership& members,
               Effects& effects, double now)
    : job_(job),
      effects_(effects),
      workers_(members.active(wire::Role::Worker)),
      servers_(members.active(wire::Role::Server)),
      files_(workers_[0]->ready),
      was_trained_(earlier.trained),
      counts_(files_.file_bytes.size()),
      parts_(servers_.size()),
      summary_(earlier.trained.value_or(Summary())) {
  check_same_files();
  const std::span<const uint64_t> bytes(files_.file_bytes);
  if (was_trained_) summary_.check_trained_on(DataSize::of(bytes.first(files_.train_files)));
  summary_.training_data = DataSize::of(bytes.first(files_.train_files));
  summary_.evaluation_data = DataSize::of(bytes.subspan(files_.train_files));
  size_t all_threads = 0;
  for (const Member* worker : workers_) all_threads += threads(*worker);
  lanes_ = earlier.lanes.value_or(job.trainer.choose_lanes(all_threads));
  summary_.verdict.reset();
  summary_.evaluation = {};
  summary_.bad_evaluation_rows = 0;
  effects_.store_summary(summary_);
  effects_.store_job(lanes_);

  for (const std::string& line : describe_batches_and_promises(job, lanes_)) effects_.note(line);
  for (Member* server : servers_) assign(*server, cluster::message(start_task(*server)), now);
  count_files(now);
}

size_t Agenda::threads(const Member& member) const {
  if (member.ready.threads > 0) return member.ready.threads;
  const size_t cores = member.join.cores.size();
  const size_t workers = count_on_same_cores(member, workers_);
  if (member.join.role == wire::Role::Worker) return worker_threads(cores, workers);
  return server_threads(cores, workers, count_on_same_cores(member, servers_));
}

cluster::LaneRange Agenda::lanes(const Member& member) const {
  if (member.join.role != wire::Role::Worker) return {};
  return cluster::LaneRange::of_worker(rank_of(member, workers_), workers_.size(), lanes_);
}

wire::ProgressT Agenda::totals() const {
  wire::ProgressT sum;
  for (const Member* worker : workers_) {
    sum.batches += worker->progress.batches;
    sum.examples += worker->progress.examples;
    sum.loss += worker->progress.loss;
    sum.bad_rows += worker->progress.bad_rows;
  }
  for (const Member* server : servers_) sum.table_rows += server->progress.table_rows;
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

void Agenda::assign(Member& member, cluster::Message task, double now) {
  member.has_task = true;
  member.advanced_at = now;
  ++open_tasks_;
  effects_.send(member.connection, std::move(task));
}

wire::StartT Agenda::start_task(const Member& member) const {
  const bool is_worker = member.join.role == wire::Role::Worker;
  wire::StartT start;
  start.rank = static_cast<uint32_t>(rank_of(member, is_worker ? workers_ : servers_));
  start.threads = static_cast<uint32_t>(threads(member));
  start.lanes = static_cast<uint32_t>(lanes_);
  start.first_lane = static_cast<uint32_t>(lanes(member).first);
  start.end_lane = static_cast<uint32_t>(lanes(member).end);
  start.server_of_shard = cluster::ShardMap::even(servers_.size()).server_of_shard;
  start.trained = was_trained_;
  for (const Member* server : servers_) {
    start.servers.push_back(std::make_unique<wire::EndpointT>(wire::EndpointT{
        .name = server->name, .host = server->ready.host, .port = server->ready.port}));
  }
  for (const wire::FileCountT& count : counts_) {
    if (is_worker) start.files.push_back(std::make_unique<wire::FileCountT>(count));
  }
  return start;
}

// Each file goes to the worker that has the fewest bytes so far.
void Agenda::count_files(double now) {
  std::vector<wire::CountT> tasks(workers_.size());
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
  member.has_task = false;
  for (const auto& count : done.files) counts_.at(count->file) = *count;
  if (done.metrics && metrics_) metrics_->merge(*done.metrics);
  if (const wire::SavedPartT* saved = done.saved.get()) {
    parts_.at(rank_of(member, servers_)) = {{saved->bytes, saved->checksum},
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
    for (const checkpoint::Part& part : parts_) digest.add(part.digest);
    summary_.model_digest = digest.hex();
    summary_.table_rows = totals().table_rows;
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
  effects_.note(plan_.emplace(job_, lanes_, rows).describe());
  if (was_trained_) effects_.note("the model is trained already, so it is only evaluated");
  phase_ = Phase::kTraining;
  training_since_ = now;
  for (Member* worker : workers_) assign(*worker, cluster::message(start_task(*worker)), now);
}

void Agenda::save(double now) {
  summary_ = summary();
  if (summary_.examples == 0) throw InputError("every training row is bad; see `worker preview`");
  summary_.examples_per_second =
      static_cast<double>(summary_.examples) / std::max(1e-6, now - training_since_);
  phase_ = Phase::kSaving;
  for (Member* server : servers_) assign(*server, cluster::message(wire::SaveT()), now);
}

void Agenda::committed(double now) {
  effects_.note("the model is saved");
  evaluate(now);
}

void Agenda::evaluate(double now) {
  phase_ = Phase::kEvaluating;
  bad_rows_at_evaluation_ = totals().bad_rows;
  metrics_.emplace(job_.graph->signature().loss, lanes_);
  for (Member* worker : workers_) assign(*worker, cluster::message(wire::EvaluateT()), now);
}

}  // namespace flotilla::roles
