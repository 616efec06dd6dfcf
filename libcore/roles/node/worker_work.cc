// A worker: it counts rows, trains its lanes and evaluates them. With no pservers it hosts shards.
#include "base/log.h"
#include "base/text.h"
#include "roles/job/sizing.h"
#include "roles/job/stages.h"
#include "roles/node/model_parts.h"
#include "roles/node/rejects.h"
#include "roles/node/shard_host.h"
#include "roles/node/ties.h"
#include "roles/node/trainer.h"
#include "roles/run/first_model.h"
#include "roles/run/job_files.h"
#include "train/loop.h"

namespace flotilla::roles {
namespace {

// Where there are accelerators, `trainer.device` is theirs.
train::TrainerOptions device_options(const Assignment& own) {
  train::TrainerOptions options = own.job.trainer;
  if (own.is_heter()) options.device = "cpu";
  return options;
}

class WorkerWork final : public Work {
 public:
  explicit WorkerWork(Assignment& assignment)
      : own_(assignment),
        job_(assignment.job),
        files_(job_.has_passes() ? nullptr : std::make_unique<JobFiles>(job_, own_.pulse)),
        rejects_(own_),
        device_(device_options(assignment), true),
        port_(assignment) {}

  wire::ReadyT prepare() override {
    if (!job_.strategy.step.pipelines && !own_.is_heter())
      check_fit(job_, {.lanes = own_.environment.workers}, 0);
    if (files_) check_rereading();
    if (const std::string why = device_.why_not_faster(job_.strategy.passes.precision);
        !why.empty() && !own_.is_heter())
      log::warning("{}", why);
    wire::ReadyT ready{
        .gpus = device_.gpus(), .gpu_name = device_.gpu_name(), .why_no_gpu = device_.why_no_gpu()};
    if (files_) files_->describe(ready);
    const cluster::Environment& environment = own_.environment;
    if (environment.servers == 0 && job_.layout.has_any(Home::kShards) &&
        !keeps_all_on_gpu(own_, device_)) {
      shards_ = std::make_unique<ShardHost>(own_);
      shards_->describe(ready);
    }
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (task.AsHalt() != nullptr) halt(done);
    if ((shards_ && shards_->perform(task, done)) || task.AsHalt() != nullptr) return done;
    if (const wire::FindT* search = task.AsFind()) {
      done.sighting = find_pass(search->after);
    } else if (const wire::OpenT* opening = task.AsOpen()) {
      done.opened = open_pass(opening->pass);
    } else if (const wire::SampleT* sampling = task.AsSample(); sampling != nullptr && files_) {
      sample(*sampling, done);
    } else if (const wire::CountT* count = task.AsCount()) {
      if (files_) files_->adopt(fit_ = count->fit);
      if (count->uses_nccl) configure_nccl(own_, count->shares_gpus);
      while (done.nccl_ids.size() < count->nccl_ids)
        done.nccl_ids.push_back(device_.plugin().make_nccl_id());
      for (const uint32_t file : count->files) done.files.push_back(count_file(file));
      if (count->stages > 0)
        done.staging =
            cut_stages(job_, count->stages, count->lanes, *device_.open(count->gpu), own_.pulse);
    } else if (const wire::StartT* first = task.AsStart()) {
      start(*first);
    } else if (const wire::TrainT* order = task.AsTrain(); order != nullptr && pass_) {
      if (!loop_) loop_ = std::make_unique<train::Loop>(trainer_->workplace(), *pass_);
      order->rests ? loop_->rest() : loop_->run();
      report(trainer_->counters(), done);
    } else if (const wire::SnapshotT* cut = task.AsSnapshot(); cut != nullptr && has_replica()) {
      trainer_->snapshot(*cut);
      done.replica = trainer_->holding();
    } else if (const wire::SaveT* save = task.AsSave(); save != nullptr && has_replica()) {
      if (!save->goes_on) loop_.reset();
      done.saved.push_back(trainer_->save(*save));
      done.replica = trainer_->holding();
    } else if (const wire::EvaluateT* last = task.AsEvaluate(); last != nullptr && pass_) {
      done.metrics = std::make_unique<wire::MetricsT>(evaluate(*last));
    } else {
      throw Error("the scheduler sent a task that is not for this worker");
    }
    return done;
  }

 private:
  bool has_replica() const { return trainer_ && trainer_->holding(); }

  void check_fit(const Job& job, ClusterSize size, uint64_t rows) const {
    size.workers = std::max<size_t>(own_.environment.workers, job.cluster.max_workers.value_or(1)) /
                   size.stages;
    size.servers = own_.environment.servers;
    if (device_.gpus().empty()) check_memory(job, size, rows);
  }

  void check_rereading() const {
    for (const data::DataFile& file : files_->all) {
      if (file.kind == input::FileInfo::Kind::kPipe &&
          count_stages(job_, own_.environment.workers) > 1)
        throw InputError(
            "{} is a pipe, and every stage of a pipeline reads the same rows; save it to a file",
            file.path);
    }
  }

  void halt(wire::DoneT& done) {
    loop_.reset();
    pass_.reset();
    done.fit = fit_;
    rejects_.repeat();
    if (trainer_) {
      trainer_->halt();
      done.replica = trainer_->holding();
      if (!device_.gpus().empty()) done.gpu = static_cast<int32_t>(trainer_->gpu());
    }
    const bool may_have_peers = own_.environment.workers > 1 || job_.strategy.elastic;
    if (own_.is_heter() ||
        (may_have_peers && job_.layout.has_any(Home::kWorkers) && device_.gpus().empty()))
      port_.open(done);
  }

  std::unique_ptr<wire::SightingT> find_pass(const std::string& after) const {
    const input::Patience patience{own_.pulse, job_.cluster.reading_limit()};
    const auto [pass, skipped, missed, is_over, awaited] =
        data::PassFinder(job_.data, job_.passes, patience).find_next(after);
    return std::make_unique<wire::SightingT>(
        wire::SightingT{{}, pass, skipped, missed, is_over, awaited});
  }

  std::unique_ptr<wire::ReadyT> open_pass(const std::string& name) {
    if (std::exchange(pass_name_, name) != name || !files_) {
      plan_.reset();
      rows_.reset();
      files_.reset();
      if (!name.empty()) files_ = std::make_unique<JobFiles>(job_, own_.pulse, name);
    }
    auto ready = std::make_unique<wire::ReadyT>();
    if (files_) files_->describe(*ready);
    return ready;
  }

  void sample(const wire::SampleT& task, wire::DoneT& done) {
    data::Sample rows(job_.data);
    for (const uint32_t file : task.files) files_->sample(file, rows);
    rows.trim();
    done.sampled_files = task.files;
    done.lots = rows.lots();
    done.values = rows.values();
    if (task.wants_first_fit) done.first_fit = first_fit(job_);
  }

  std::unique_ptr<wire::FileCountT> count_file(uint32_t number) {
    if (!plan_) {
      files_->count(number);
      const OutputRoute::Way output = own_.output.way();
      files_->write_keys(number, output.keys(), *output.storage);
    }
    auto count =
        std::make_unique<wire::FileCountT>(pack_count(number, files_->all.at(number).extent));
    count->sample = files_->all[number].sample();
    return count;
  }

  void make_plan(const wire::StartT& start, size_t lanes) {
    for (const auto& count : start.files) files_->all.at(count->file).extent = unpack_count(*count);
    DataLayout data{.shares_evaluation = start.shares_evaluation};
    for (size_t i = 0; i + 1 < start.disk_rows.size(); i += 2)
      data.disks.push_back({{start.disk_rows[i]}, {start.disk_rows[i + 1]}});
    data.disks.at(start.disk) = files_->rows();
    plan_ = std::make_unique<Plan>(job_, lanes, data, start.disk, start.first_step);
    rows_ = std::make_unique<data::Dataset>(files_->training());
    if (job_.data.in_memory) rows_->keep_in_memory();
  }

  void make_trainer(const wire::StartT& start, size_t lanes) {
    trainer_.reset();
    trainer_ = std::make_unique<Trainer>(own_, device_, start);
    const size_t stages = count_stages(job_, own_.environment.workers);
    check_fit(
        trainer_->job(),
        {.lanes = lanes, .threads = start.threads, .stage = start.rank % stages, .stages = stages},
        job_.data.stream || !plan_ ? 0 : plan_->training().rows() / lanes);
  }

  void start(const wire::StartT& task) {
    collective::Mesh* mesh = port_.mesh();
    const data::Ledger ledger = data::Ledger::unpack(task.ledger);
    if (files_ && (!plan_ || plan_->first_step() != task.first_step))
      make_plan(task, ledger.lanes.size());
    own_.tally.update([&](wire::ProgressT& progress) {
      progress = {.formation = own_.formation,
                  .table_rows = progress.table_rows,
                  .saved_bytes = progress.saved_bytes};
    });
    if (!trainer_ || !trainer_->suits(task)) make_trainer(task, ledger.lanes.size());
    if (!plan_) return trainer_->start(task, {.epochs = 0}, {}, mesh);
    trainer_->start(task, plan_->horizon(), plan_->calendar(task.period), mesh);
    pass_ = std::make_unique<train::Pass>(
        pass(*rows_, plan_->training(), plan_->steps(),
             [this, counts = trainer_->workplace().counts_rows()](const data::BadRow& row) {
               if (counts) skip(row);
             }));
    pass_->from = ledger.positions();
    pass_->furthest = task.furthest;
    pass_->gate = &own_.gate;
    pass_->first_step = task.first_step;
    if (own_.environment.scheduler.is_local_socket() || task.origin == wire::Origin::Model ||
        (job_.has_passes() && std::exchange(has_told_lanes_, true)))
      return;
    const size_t lanes = task.end_lane - task.first_lane;
    log::info("training {} on {}", counted(lanes, "lane"),
              device_.gpus().empty() ? counted(std::min<size_t>(lanes, task.threads), "thread")
                                     : "the GPU at " + device_.gpus().at(task.gpu));
  }

  wire::MetricsT evaluate(const wire::EvaluateT& task) {
    if (!task.goes_on) loop_.reset();
    std::mutex mutex;
    uint64_t bad_rows = 0;
    std::string last_bad_row;
    const data::Dataset rows = files_->evaluation();
    const data::Order& order = plan_->evaluation();
    const train::Pass whole =
        pass(rows, order, order.steps_per_epoch(), [&](const data::BadRow& row) {
          if (!trainer_->workplace().counts_rows()) return;
          const std::lock_guard lock(mutex);
          train::check_bad_rows(++bad_rows, plan_->bad_row_limit(), last_bad_row = row.what());
          rejects_.add(row);
        });
    train::Loop loop(trainer_->workplace(), whole, task.step);
    loop.run();
    wire::MetricsT metrics = loop.metrics().pack();
    const std::lock_guard lock(mutex);
    metrics.bad_rows = bad_rows;
    metrics.last_bad_row = last_bad_row;
    return metrics;
  }

  train::Pass pass(const data::Dataset& dataset, const data::Order& order, uint64_t steps,
                   data::LaneStream::OnBadRow on_bad_row) {
    const std::vector<uint64_t> zeros(trainer_->workplace().lanes);
    return {dataset, order, steps,   std::move(on_bad_row),
            zeros,   zeros, nullptr, files_->patience.seconds};
  }

  void skip(const data::BadRow& row) {
    uint64_t count = 0;
    own_.tally.update([&](wire::ProgressT& progress) {
      count = ++progress.bad_rows;
      progress.last_bad_row = row.what();
    });
    train::check_bad_rows(count, plan_->bad_row_limit(), row.what());
    rejects_.add(row);
  }

  Assignment& own_;
  const Job& job_;
  std::unique_ptr<JobFiles> files_;  // Null between two passes of dated data.
  std::string pass_name_;
  std::string fit_;
  bool has_told_lanes_ = false;
  RejectSender rejects_;
  const WorkerDevice device_;
  std::unique_ptr<ShardHost> shards_;
  std::unique_ptr<Plan> plan_;  // Null until the rows have been counted.
  std::unique_ptr<data::Dataset> rows_;
  MeshPort port_;
  std::unique_ptr<Trainer> trainer_;  // Null until the worker has lanes.
  std::unique_ptr<train::Pass> pass_;
  std::unique_ptr<train::Loop> loop_;
};

}  // namespace

std::unique_ptr<Work> make_worker_work(Assignment& assignment) {
  return std::make_unique<WorkerWork>(assignment);
}

}  // namespace flotilla::roles
