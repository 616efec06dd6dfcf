// A worker: it counts rows, trains its lanes and evaluates them.
#include "roles/work.h"
#include "base/log.h"
#include "base/text.h"
#include "roles/job_files.h"
#include "train/loop.h"

namespace flotilla::roles {
namespace {

constexpr uint64_t kBadRowsLogged = 10;

class WorkerWork final : public Work {
 public:
  explicit WorkerWork(Assignment& assignment)
      : own_(assignment), job_(assignment.job), files_(job_.data) {}

  wire::ReadyT prepare() override {
    wire::ReadyT ready{.train_files = static_cast<uint32_t>(files_.train_files)};
    for (const data::DataFile& file : files_.all) ready.file_bytes.push_back(file.bytes);
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (const wire::CountT* count = task.AsCount()) {
      for (const uint32_t file : count->files) done.files.push_back(count_file(file));
    } else if (const wire::StartT* start = task.AsStart()) {
      train(*start);
    } else if (task.AsEvaluate() != nullptr && plan_) {
      if (workplace_) done.metrics = std::make_unique<wire::MetricsT>(evaluate().pack());
    } else {
      throw Error("the scheduler sent a task that is not for a worker");
    }
    return done;
  }

 private:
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

  void connect(const wire::StartT& start) {
    ps::Client::Options options{.shards = {start.servers.size(), start.server_of_shard},
                                .job_id = own_.job_id,
                                .token = own_.environment.token,
                                .connect_seconds = job_.cluster.silence_limit()};
    for (const auto& server : start.servers) {
      options.servers.push_back({server->name, {server->host, server->port}});
    }
    client_ = std::make_unique<ps::Client>(job_.layout, std::move(options), own_.pulse);
    workplace_ =
        std::make_unique<train::Workplace>(train::Workplace{*job_.graph,
                                                            backend::cpu_device(),
                                                            *client_,
                                                            own_.pulse,
                                                            own_.tally,
                                                            start.lanes,
                                                            {start.first_lane, start.end_lane},
                                                            start.threads,
                                                            job_.strategy.sync});
  }

  void train(const wire::StartT& start) {
    take_counts(start);
    plan_ = std::make_unique<Plan>(job_, start.lanes, files_.rows());
    const size_t lanes = start.end_lane - start.first_lane;
    if (lanes == 0) return log::info("the job has too few lanes for this worker, so it stays idle");
    connect(start);
    if (start.trained) return;
    if (!own_.environment.scheduler.is_local_socket()) {
      log::info("training {} on {}", counted(lanes, "lane"),
                counted(std::min<size_t>(lanes, start.threads), "thread"));
    }
    trained_steps_ = plan_->steps();
    train::train(*workplace_, pass(files_.training(), plan_->training(), trained_steps_));
  }

  train::Metrics evaluate() {
    const data::Dataset rows = job_.data.holdout > 0 ? files_.training() : files_.evaluation();
    const data::Order& order = plan_->evaluation();
    return train::evaluate(*workplace_, pass(rows, order, order.steps_per_epoch()), trained_steps_);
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
  std::unique_ptr<Plan> plan_;
  std::unique_ptr<ps::Client> client_;
  std::unique_ptr<train::Workplace> workplace_;  // Null if the worker has no lanes.
  uint64_t trained_steps_ = 0;
};

}  // namespace

std::unique_ptr<Work> make_worker_work(Assignment& assignment) {
  return std::make_unique<WorkerWork>(assignment);
}

}  // namespace flotilla::roles
