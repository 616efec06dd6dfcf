// A worker: it counts rows, trains its lanes and evaluates them. With no pservers it hosts shards.
#include "base/log.h"
#include "base/text.h"
#include "roles/job_files.h"
#include "roles/shard_host.h"
#include "roles/trainer.h"
#include "train/loop.h"

namespace flotilla::roles {
namespace {

constexpr uint64_t kBadRowsLogged = 10;

// A hash of a few pages, spread from the file's start to its end.
uint64_t sample_of(const data::DataFile& data) {
  constexpr uint64_t kPages = 16;
  const File file = File::open(data.path);
  std::string page(std::min<uint64_t>(4096, data.bytes), '\0');
  uint64_t hash = 0;
  for (uint64_t i = 0; i < kPages; ++i) {
    file.read_at((data.bytes - page.size()) * i / (kPages - 1),
                 std::as_writable_bytes(std::span(page)));
    hash = draw(hash, hash_text(page));
  }
  return hash;
}

class WorkerWork final : public Work {
 public:
  explicit WorkerWork(Assignment& assignment)
      : own_(assignment),
        job_(assignment.job),
        untagged_(job_.data.untagged()),
        files_(job_.data),
        device_(job_.trainer, true) {}

  wire::ReadyT prepare() override {
    wire::ReadyT ready{.train_files = static_cast<uint32_t>(files_.train_files),
                       .gpus = device_.gpus(),
                       .gpu_name = device_.gpu_name(),
                       .why_no_gpu = device_.why_no_gpu()};
    for (const data::DataFile& file : files_.all) {
      ready.file_bytes.push_back(file.bytes);
      ready.sample = draw(ready.sample, sample_of(file));
      own_.pulse.tick();
    }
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
    if (const wire::CountT* count = task.AsCount()) {
      if (count->uses_nccl) configure_nccl(own_, count->shares_gpus);
      while (done.nccl_ids.size() < count->nccl_ids)
        done.nccl_ids.push_back(device_.plugin().make_nccl_id());
      for (const uint32_t file : count->files) done.files.push_back(count_file(file));
    } else if (const wire::StartT* first = task.AsStart()) {
      start(*first);
    } else if (task.AsTrain() != nullptr && pass_) {
      if (!loop_) loop_ = std::make_unique<train::Loop>(trainer_->workplace(), *pass_);
      loop_->run();
      report(trainer_->counters(), done);
    } else if (const wire::SnapshotT* cut = task.AsSnapshot(); cut != nullptr && has_replica()) {
      trainer_->snapshot(*cut);
      done.replica = trainer_->holding();
    } else if (const wire::SaveT* save = task.AsSave(); save != nullptr && has_replica()) {
      loop_.reset();
      done.saved.push_back(trainer_->save(*save));
      done.replica = trainer_->holding();
    } else if (const wire::EvaluateT* last = task.AsEvaluate(); last != nullptr && pass_) {
      done.metrics = std::make_unique<wire::MetricsT>(evaluate(last->step).pack());
    } else {
      throw Error("the scheduler sent a task that is not for this worker");
    }
    return done;
  }

 private:
  bool has_replica() const { return trainer_ && trainer_->holding(); }

  void halt(wire::DoneT& done) {
    loop_.reset();
    pass_.reset();
    if (trainer_) {
      trainer_->halt();
      done.replica = trainer_->holding();
      if (!device_.gpus().empty()) done.gpu = static_cast<int32_t>(trainer_->gpu());
    }
    const bool may_have_peers = own_.environment.workers > 1 || job_.strategy.elastic;
    if (!may_have_peers || !job_.layout.has_any(Home::kWorkers) || !device_.gpus().empty()) return;
    // A node that joins again is halted twice, and the scheduler may take either answer.
    if (std::exchange(mesh_formation_, own_.formation) != own_.formation) open_mesh();
    done.mesh_host = mesh_address_.host;
    done.mesh_port = mesh_address_.port;
  }

  // If it fails, the worker can still halt, and so save what it holds.
  void open_mesh() try {
    mesh_.reset();
    mesh_failure_ = nullptr;
    // A rank's lanes make at most two subtrees of each size.
    const uint64_t most_terms = 2 * std::bit_width(train::kMaxLanes);
    const uint64_t floats = job_.layout.dense_size + 16 +
                            job_.trainer.watch.stat_width() * collective::Reducer::kWordDigits;
    const collective::Mesh::Options options{own_.formation_id(), own_.security(),
                                            job_.cluster.silence_limit(),
                                            most_terms * floats * sizeof(float)};
    mesh_ = std::make_unique<collective::Mesh>(
        options, own_.pulse, [&](net::Network& network, net::Receiver& receiver) {
          mesh_address_ = own_.listen(network, receiver, "-mesh");
        });
  } catch (const Error&) {
    mesh_failure_ = std::current_exception();
  }

  std::unique_ptr<wire::FileCountT> count_file(uint32_t number) {
    data::DataFile& file = files_.all.at(number);
    if (!plan_)
      data::count_rows(file, number < files_.train_files ? job_.data : untagged_, own_.pulse);
    wire::FileCountT count{.file = number, .rows = file.rows};
    count.sample = sample_of(file);
    for (const data::Mark mark : file.marks)
      count.marks.insert(count.marks.end(), {mark.offset, mark.line});
    return std::make_unique<wire::FileCountT>(std::move(count));
  }

  void take_counts(const wire::StartT& start) {
    for (const auto& count : start.files) {
      data::DataFile& file = files_.all.at(count->file);
      file.rows = count->rows;
      file.marks.clear();
      for (size_t i = 0; i + 1 < count->marks.size(); i += 2) {
        file.marks.push_back({count->marks[i], count->marks[i + 1]});
      }
    }
  }

  void start(const wire::StartT& task) {
    if (mesh_failure_) std::rethrow_exception(mesh_failure_);
    const data::Ledger ledger = data::Ledger::unpack(task.ledger);
    if (!plan_) {
      take_counts(task);
      plan_ = std::make_unique<Plan>(job_, ledger.lanes.size(), files_.rows());
      rows_ = std::make_unique<data::Dataset>(files_.training());
      if (job_.data.in_memory) rows_->keep_in_memory();
    }
    own_.tally.update([&](wire::ProgressT& progress) {
      progress = {.formation = own_.formation,
                  .table_rows = progress.table_rows,
                  .saved_bytes = progress.saved_bytes};
    });
    if (!trainer_) trainer_ = std::make_unique<Trainer>(own_, device_, task.gpu);
    trainer_->start(task, plan_->horizon(), mesh_.get());
    pass_ =
        std::make_unique<train::Pass>(pass(*rows_, job_.data, plan_->training(), plan_->steps()));
    pass_->from = ledger.positions();
    pass_->furthest = task.furthest;
    pass_->gate = &own_.gate;
    if (own_.environment.scheduler.is_local_socket() || task.origin == wire::Origin::Model) return;
    const size_t lanes = task.end_lane - task.first_lane;
    log::info("training {} on {}", counted(lanes, "lane"),
              device_.gpus().empty() ? counted(std::min<size_t>(lanes, task.threads), "thread")
                                     : "the GPU at " + device_.gpus().at(task.gpu));
  }

  train::Metrics evaluate(uint64_t step) {
    loop_.reset();
    const data::Dataset rows = job_.data.holdout > 0 ? files_.training() : files_.evaluation();
    const data::Order& order = plan_->evaluation();
    const train::Pass whole = pass(rows, untagged_, order, order.steps_per_epoch());
    train::Loop loop(trainer_->workplace(), whole, step);
    loop.run();
    return loop.metrics();
  }

  train::Pass pass(const data::Dataset& dataset, const data::DataOptions& options,
                   const data::Order& order, uint64_t steps) {
    const std::vector<uint64_t> zeros(order.lanes());
    return {dataset, options, order, steps, [this](const data::BadRow& row) { skip(row); },
            zeros,   zeros};
  }

  void skip(const data::BadRow& row) {
    uint64_t count = 0;
    own_.tally.update([&](wire::ProgressT& progress) {
      count = ++progress.bad_rows;
      progress.last_bad_row = row.what();
    });
    train::check_bad_rows(count, plan_->bad_row_limit(), row.what());
    if (count > kBadRowsLogged) return;
    log::warning("skipped {}{}", row.what(),
                 count == kBadRowsLogged ? "; further ones are only counted" : "");
  }

  Assignment& own_;
  const Job& job_;
  const data::DataOptions untagged_;
  JobFiles files_;
  const WorkerDevice device_;
  std::unique_ptr<ShardHost> shards_;
  std::unique_ptr<Plan> plan_;  // Null until the rows have been counted.
  std::unique_ptr<data::Dataset> rows_;
  std::unique_ptr<collective::Mesh> mesh_;
  net::Address mesh_address_;
  uint64_t mesh_formation_ = 0;
  std::exception_ptr mesh_failure_;
  std::unique_ptr<Trainer> trainer_;  // Null until the worker has lanes.
  std::unique_ptr<train::Pass> pass_;
  std::unique_ptr<train::Loop> loop_;
};

}  // namespace

std::unique_ptr<Work> make_worker_work(Assignment& assignment) {
  return std::make_unique<WorkerWork>(assignment);
}

}  // namespace flotilla::roles
