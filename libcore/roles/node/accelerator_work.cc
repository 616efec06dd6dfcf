// An accelerator: it takes the workers' batches through the dense layers, and holds no state.
#include <deque>
#include <thread>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "graph/cuts.h"
#include "roles/job/sizing.h"
#include "roles/job/stages.h"
#include "roles/node/ties.h"
#include "roles/node/worker_device.h"
#include "train/accelerator.h"

namespace flotilla::roles {
namespace {

class AcceleratorWork final : public Work {
 public:
  explicit AcceleratorWork(Assignment& assignment)
      : own_(assignment),
        part_(job_of_stage(own_.job, graph::lookups_apart(*own_.job.graph), 1)),
        choice_(part_.trainer, true),
        port_(assignment) {}
  ~AcceleratorWork() override { halt(); }

  wire::ReadyT prepare() override {
    if (choice_.gpus().empty()) check_memory(part_, {.servers = own_.environment.servers}, 0);
    if (const std::string why = choice_.why_not_faster(part_.strategy.passes.precision);
        !why.empty())
      log::warning("{}", why);
    return {
        .gpus = choice_.gpus(), .gpu_name = choice_.gpu_name(), .why_no_gpu = choice_.why_no_gpu()};
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (task.AsHalt() != nullptr) {
      halt();
      port_.open(done);
    } else if (const wire::StartT* first = task.AsStart()) {
      start(*first);
    } else if (task.AsEvaluate() != nullptr) {
      Counters counters = past_;
      for (const train::Accelerator& each : hands_) each.count(counters);
      report(counters, done);
    } else {
      throw Error("the scheduler sent a task that is not for an accelerator");
    }
    return done;
  }

 private:
  void start(const wire::StartT& task) {
    mesh_ = port_.mesh();
    mesh_->set_ranks(peers_of(own_, task.ranks), task.rank, 1);
    device_ = choice_.open(task.gpu);
    training_ = std::make_unique<graph::Schedule>(*part_.graph, part_.strategy.passes, *device_);
    evaluating_ = std::make_unique<graph::Schedule>(
        graph::Schedule::forward(*part_.graph, part_.strategy.passes, *device_));
    client_ = connect_to_shards(own_, own_.job.layout, task, {.epochs = 0});
    const train::Accelerator::Means means{
        *training_,          *evaluating_, own_.job.layout, part_.strategy.step,
        part_.strategy.sync, *mesh_,       *client_,        own_.pulse};
    const size_t threads = device_->is_host() ? task.threads : 1;
    while (hands_.size() < threads) hands_.emplace_back(means, *device_, hands_.size());
    for (train::Accelerator& hand : hands_) {
      threads_.emplace_back([this, &hand, formation = own_.formation.load()] {
        name_thread("compute");
        try {
          hand.serve();
        } catch (const std::exception& error) {
          own_.fail_in(formation, error);
        }
      });
    }
    log::info("computing for {} on {}", counted(task.rank_count, "worker"),
              device_->is_host() ? counted(threads, "thread")
                                 : "the GPU at " + choice_.gpus().at(task.gpu));
  }

  void halt() {
    if (collective::Mesh* mesh = std::exchange(mesh_, nullptr)) mesh->abort();
    if (client_) client_->abort(std::make_exception_ptr(Cancelled()));
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
    for (const train::Accelerator& each : hands_) each.count(past_);
    hands_.clear();
    client_.reset();
  }

  Assignment& own_;
  const Job part_;
  const WorkerDevice choice_;
  MeshPort port_;
  Counters past_;
  collective::Mesh* mesh_ = nullptr;  // Null while it is halted.
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<graph::Schedule> training_;
  std::unique_ptr<graph::Schedule> evaluating_;
  std::unique_ptr<ps::Client> client_;
  std::deque<train::Accelerator> hands_;
  std::vector<std::thread> threads_;
};

}  // namespace

std::unique_ptr<Work> make_accelerator_work(Assignment& assignment) {
  return std::make_unique<AcceleratorWork>(assignment);
}

}  // namespace flotilla::roles
