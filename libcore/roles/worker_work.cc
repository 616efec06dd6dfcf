// A worker: it counts rows, trains its lanes and evaluates them. With no pservers it hosts shards.
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "roles/job_files.h"
#include "roles/shard_host.h"
#include "roles/trainer.h"
#include "train/loop.h"

namespace flotilla::roles {
namespace {

constexpr uint64_t kBadRowsLogged = 10;

class WorkerWork final : public Work {
 public:
  explicit WorkerWork(Assignment& assignment)
      : own_(assignment), job_(assignment.job), files_(job_.data), device_(job_.trainer, true) {}

  ~WorkerWork() override {
    own_.pulse.cancel();
    if (serving_.joinable()) serving_.join();
  }

  wire::ReadyT prepare() override {
    wire::ReadyT ready{.train_files = static_cast<uint32_t>(files_.train_files),
                       .gpus = device_.gpus(),
                       .gpu_name = device_.gpu_name(),
                       .why_no_gpu = device_.why_no_gpu()};
    for (const data::DataFile& file : files_.all) ready.file_bytes.push_back(file.bytes);
    const cluster::Environment& environment = own_.environment;
    if (environment.servers == 0 && job_.layout.has_any(Home::kShards) &&
        !keeps_all_on_gpu(own_, device_)) {
      shards_ = std::make_unique<ShardHost>(own_);
      ready.serves = true;
      ready.host = shards_->address().host;
      ready.port = shards_->address().port;
    }
    if (environment.workers > 1 && job_.layout.has_any(Home::kWorkers) && ready.gpus.empty()) {
      open_mesh(ready);
    }
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (const wire::ServeT* serve = task.AsServe(); serve != nullptr && shards_) {
      start_serving(*serve);
    } else if (const wire::CountT* count = task.AsCount()) {
      if (count->uses_nccl) configure_nccl(own_, count->shares_gpus);
      while (done.nccl_ids.size() < count->nccl_ids)
        done.nccl_ids.push_back(device_.plugin().make_nccl_id());
      for (const uint32_t file : count->files) done.files.push_back(count_file(file));
    } else if (const wire::StartT* start = task.AsStart()) {
      train(*start);
      if (trainer_) report(trainer_->counters(), done);
    } else if (task.AsSave() != nullptr) {
      if (shards_) shards_->save(done);
      if (auto part = trainer_ ? trainer_->save() : nullptr) done.saved.push_back(std::move(part));
    } else if (task.AsEvaluate() != nullptr && plan_) {
      if (trainer_) done.metrics = std::make_unique<wire::MetricsT>(evaluate().pack());
    } else {
      throw Error("the scheduler sent a task that is not for a worker");
    }
    return done;
  }

 private:
  void open_mesh(wire::ReadyT& ready) {
    // A rank's lanes make at most two subtrees of each size.
    const uint64_t most_terms = 2 * std::bit_width(train::kMaxLanes);
    const collective::Mesh::Options options{
        own_.job_id, own_.environment.token, job_.cluster.trust_network,
        job_.cluster.silence_limit(), most_terms * (job_.layout.dense_size + 2) * sizeof(float)};
    mesh_ = std::make_unique<collective::Mesh>(
        options, own_.pulse, [&](net::Network& network, net::Receiver& receiver) {
          const net::Address address = own_.listen(network, receiver, "-mesh");
          ready.host = address.host;
          ready.mesh_port = address.port;
        });
  }

  void start_serving(const wire::ServeT& task) {
    shards_->set_up(task);
    serving_ = std::thread([this] {
      name_thread("shards");
      try {
        while (shards_->serve()) own_.pulse.check();
      } catch (const std::exception& error) {
        own_.fail(error);
      }
    });
  }

  std::unique_ptr<wire::FileCountT> count_file(uint32_t number) {
    data::DataFile& file = files_.all.at(number);
    data::count_rows(file, job_.data, own_.pulse);
    wire::FileCountT count{.file = number, .rows = file.rows};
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

  void train(const wire::StartT& start) {
    take_counts(start);
    plan_ = std::make_unique<Plan>(job_, start.lanes, files_.rows());
    const size_t lanes = start.end_lane - start.first_lane;
    if (lanes == 0) return log::info("the job has too few lanes for this worker, so it stays idle");
    trainer_ = std::make_unique<Trainer>(own_, device_, mesh_.get(), start);
    if (start.trained) return;
    if (!own_.environment.scheduler.is_local_socket()) {
      log::info("training {} on {}", counted(lanes, "lane"),
                device_.gpus().empty() ? counted(std::min<size_t>(lanes, start.threads), "thread")
                                       : "the GPU at " + device_.gpus().at(start.gpu));
    }
    trained_steps_ = plan_->steps();
    data::Dataset rows = files_.training();
    if (job_.data.in_memory) rows.keep_in_memory();
    train::train(trainer_->workplace(), pass(rows, plan_->training(), trained_steps_));
  }

  train::Metrics evaluate() {
    const data::Dataset rows = job_.data.holdout > 0 ? files_.training() : files_.evaluation();
    const data::Order& order = plan_->evaluation();
    return train::evaluate(trainer_->workplace(), pass(rows, order, order.steps_per_epoch()),
                           trained_steps_);
  }

  train::Pass pass(const data::Dataset& dataset, const data::Order& order, uint64_t steps) {
    return {dataset, job_.data, order, steps, [this](const data::BadRow& row) { skip(row); }};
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
  JobFiles files_;
  const WorkerDevice device_;
  std::unique_ptr<ShardHost> shards_;
  std::thread serving_;
  std::unique_ptr<collective::Mesh> mesh_;
  std::unique_ptr<Trainer> trainer_;  // Null if the worker has no lanes.
  std::unique_ptr<Plan> plan_;
  uint64_t trained_steps_ = 0;
};

}  // namespace

std::unique_ptr<Work> make_worker_work(Assignment& assignment) {
  return std::make_unique<WorkerWork>(assignment);
}

}  // namespace flotilla::roles
