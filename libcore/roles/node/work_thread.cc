#include "roles/node/work_thread.h"

#include "base/host.h"
#include "roles/node/model_parts.h"

namespace flotilla::roles {

namespace {

std::unique_ptr<Work> make_work(Assignment& own, wire::Role role) {
  if (own.guest) return own.guest->make_work(own);
  if (own.job.is_open()) return make_probe_work(own, role);
  if (role == wire::Role::Accelerator) return make_accelerator_work(own);
  return role == wire::Role::Worker ? make_worker_work(own) : make_server_work(own);
}

}  // namespace

struct WorkThread::Shared {
  void announce() {
    const std::lock_guard lock(mutex);
    if (ready) own->tell(cluster::message(*ready));
    if (!unready) return;
    try {
      std::rethrow_exception(unready);
    } catch (const std::exception& error) {
      own->fail(error, true);
    }
  }

  std::unique_ptr<Work> prepare(wire::Role role) {
    std::unique_ptr<Work> work;
    try {
      work = make_work(*own, role);
      wire::ReadyT made = work->prepare();
      describe_first_model(own->job, made);
      made.lacks_output = !own->output.way().is_direct;
      made.threads = static_cast<uint32_t>(own->job.trainer.thread_num.value_or(0));
      const std::lock_guard lock(mutex);
      ready = std::move(made);
    } catch (const std::exception&) {
      work.reset();
      const std::lock_guard lock(mutex);
      unready = std::current_exception();
    }
    announce();
    return work;
  }

  // After a failure the work keeps its connections until the next Halt. Its peers would otherwise
  // report the loss of this node, and hide the cause.
  void run(wire::Role role) {
    name_thread("work");
    const std::unique_ptr<Work> work = prepare(role);
    bool has_failed = false;
    while (const auto task = tasks.pop()) {
      if (const wire::HaltT* halt = task->AsHalt()) {
        own->formation = halt->formation;
        own->pulse.resume();
        has_failed = false;
      }
      if (!work || has_failed || own->pulse.is_cancelled()) continue;
      try {
        has_task = true;
        wire::DoneT done = work->perform(*task);
        done.formation = own->formation;
        own->tell(cluster::message(std::move(done)));
      } catch (const std::exception& error) {
        own->fail(error);
        has_failed = true;
      }
      has_task = false;
    }
  }

  std::shared_ptr<Assignment> own;
  Queue<cluster::Message> tasks{SIZE_MAX};
  std::atomic<bool> has_task{false};
  std::promise<void> ended;
  std::mutex mutex;  // Guards the next two.
  std::optional<wire::ReadyT> ready;
  std::exception_ptr unready;
};

WorkThread::WorkThread(wire::Role role, std::shared_ptr<Assignment> own)
    : shared_(std::make_shared<Shared>()) {
  shared_->own = std::move(own);
  thread_ = std::thread([shared = shared_, role] {
    shared->run(role);
    shared->ended.set_value();
  });
}

void WorkThread::announce() {
  shared_->announce();
}

void WorkThread::take(cluster::Message message) {
  Assignment& own = *shared_->own;
  if (message.AsHold() != nullptr) {
    return own.tell(
        cluster::message(wire::HeldT{.formation = formation_, .reach = own.gate.hold()}));
  }
  if (const wire::MetT* met = message.AsMet()) return void(own.answers.push(*met));
  if (const wire::HaltT* halt = message.AsHalt()) {
    formation_ = halt->formation;
    own.pulse.interrupt();
    own.gate.reset();
  }
  if (const wire::TrainT* train = message.AsTrain()) {
    own.levels = train->levels;
    own.gate.open(train->until);
    limit_ = train->limit;
  }
  if (message.AsSnapshot() == nullptr) is_training_ = message.AsTrain() != nullptr;
  shared_->tasks.push(std::move(message));
}

bool WorkThread::has_task() const {
  return shared_->has_task;
}

void WorkThread::go_on_alone() {
  if (is_training_) take(cluster::message(wire::TrainT{.until = limit_, .limit = limit_}));
}

void WorkThread::stop(double patience_seconds) {
  shared_->own->pulse.cancel();
  shared_->tasks.close();
  const auto patience = std::chrono::duration<double>(patience_seconds);
  const bool ended = shared_->ended.get_future().wait_for(patience) == std::future_status::ready;
  ended ? thread_.join() : thread_.detach();
}

}  // namespace flotilla::roles
