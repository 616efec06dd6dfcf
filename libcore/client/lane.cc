#include "client/lane.h"

#include <thread>

#include "base/text.h"
#include "client/errors.h"
#include "client/link.h"
#include "config/yaml.h"
#include "roles/job/own_loop.h"
#include "roles/node/shard_host.h"

namespace flotilla::client {
namespace {

using Kind = Call::Kind;

constexpr double kMomentSeconds = 0.005;

class LaneWork final : public roles::Work {
 public:
  LaneWork(roles::Assignment& own, Desk& desk) : own_(own), job_(own.job), desk_(desk) {}

  wire::ReadyT prepare() override {
    while ((declarations_ = desk_.declarations()) == nullptr) own_.pulse.check();
    wire::ReadyT ready;
    ready.declared = config::to_yaml(roles::declaring(declarations_->entries));
    if (job_.is_open()) return ready;
    roles::check_declared(declarations_->entries, job_);
    if (own_.environment.servers == 0) {
      shards_ = std::make_unique<roles::ShardHost>(own_);
      shards_->describe(ready);
    }
    return ready;
  }

  wire::DoneT perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (task.AsHalt() != nullptr && link_) std::exchange(link_, nullptr)->count(past_);
    if (shards_ && shards_->perform(task, done)) return done;
    if (const wire::StartT* first = task.AsStart()) start(*first);
    if (task.AsTrain() != nullptr && link_) {
      train();
      Counters counters = past_;
      link_->count(counters);
      roles::report(counters, done);
    }
    return done;
  }

 private:
  void start(const wire::StartT& task) {
    if (task.origin == wire::Origin::Model) return;
    const data::Ledger ledger = data::Ledger::unpack(task.ledger);
    const std::vector<uint64_t> positions = ledger.positions();
    own_.tally.update([&](wire::ProgressT& progress) {
      progress = {.formation = own_.formation,
                  .table_rows = progress.table_rows,
                  .saved_bytes = progress.saved_bytes};
    });
    has_announced_ = false;
    link_ = std::make_unique<Link>(own_, task);
    // Only a formation that saves gives a worker the lanes of others.
    if (!step_ || task.end_lane == task.first_lane + 1) lane_ = task.first_lane;
    const bool is_own = task.first_lane <= lane_ && lane_ < task.end_lane;
    if (task.rank == 0 && ledger.batches() == 0 && task.origin != wire::Origin::Checkpoint &&
        task.furthest == positions && !declarations_->first_values.empty())
      link_->assign(declarations_->first_values);
    if (is_own) take_up(positions[lane_], task);
    // Some shard has these steps already, and the others must follow.
    for (size_t lane = task.first_lane; lane < task.end_lane; ++lane) {
      for (uint64_t step = positions[lane]; step < task.furthest[lane]; ++step)
        lane == lane_ ? take_step(sent_) : push(nullptr, lane, step);
    }
    if (step_) desk_.complete(nullptr, *step_);
  }

  // Squares what this lane has done with what the shards have.
  void take_up(uint64_t position, const wire::StartT& task) {
    const Desk::Held call = desk_.first_call(0);
    const std::optional<uint64_t> before = std::exchange(step_, position);
    if (!before) return;
    const bool loads =
        call && call->kind == Kind::kMeet && call->meeting.purpose == wire::Purpose::Load;
    if (loads && take_answer(*call, 0)) return;
    if (position < ended_at_.value_or(*before)) {
      while (own_.answers.pop_within(0)) continue;
      sent_.reset();
      ended_at_.reset();
      desk_.rewind(
          position,
          fmt::format("parameters were lost at step {}, and the job has returned to {}; go "
                      "on from step {}, and for the future raise cluster.replication_factor",
                      *before, task.checkpoint.empty() ? "its start" : "a checkpoint", position));
    } else if (position > *before && sent_) {
      desk_.complete(std::exchange(sent_, nullptr).get(), position);
    }
  }

  void train() {
    while (own_.gate.is_open_for(*step_)) {
      // A program that thinks for long is stuck only if others may need its step, or its answer.
      own_.environment.workers > 1 ? own_.pulse.check() : own_.pulse.beat();
      const Desk::Held call = desk_.first_call(kMomentSeconds);
      if (!call) continue;
      own_.pulse.beat();
      if (call->kind == Kind::kPull || call->kind == Kind::kPrefetch) {
        link_->pull(call, lane_, *step_);
        desk_.complete(call.get(), *step_);
      } else if (call->kind == Kind::kPush) {
        if (own_.gate.admits(*step_)) take_step(call);
      } else if (call->kind == Kind::kMeet) {
        meet(*call);
      } else {
        end();
      }
    }
  }

  bool keeps_others_waiting() const { return job_.strategy.sync && own_.environment.workers > 1; }

  void push(const Desk::Held& call, size_t lane, uint64_t step) {
    link_->push(call, lane, step);
    own_.tally.update([&](wire::ProgressT& progress) {
      ++progress.batches;
      progress.examples += call ? 1 : 0;
    });
  }

  void take_step(Desk::Held call) {
    sent_ = std::move(call);
    push(sent_, lane_, *step_);
    desk_.complete(std::exchange(sent_, nullptr).get(), ++*step_);
  }

  // True if there is one. That of a load comes in a pause, and so is found by the next start.
  bool take_answer(const Call& call, double seconds) {
    const Pulse::Wait wait(own_.pulse, Pulse::kSomePeer);
    const std::optional<wire::MetT> met = own_.answers.pop_within(seconds);
    if (!met) return false;
    std::exception_ptr error;
    if (met->outcome == wire::Outcome::BadInput)
      error = std::make_exception_ptr(BadInput(met->message));
    if (met->outcome == wire::Outcome::Failed)
      error = std::make_exception_ptr(Failure(met->message));
    has_announced_ = false;
    desk_.complete(&call, *step_, error);
    return true;
  }

  void meet(const Call& call) {
    if (take_answer(call, has_announced_ ? kMomentSeconds : 0)) return;
    if (!std::exchange(has_announced_, true)) {
      wire::MeetT meeting = call.meeting;
      meeting.formation = own_.formation;
      meeting.step = *step_;
      own_.tell(cluster::message(std::move(meeting)));
    } else if (own_.levels && own_.gate.admits(*step_)) {
      take_step(nullptr);
    }
  }

  void end() {
    ended_at_ = ended_at_.value_or(*step_);
    if (!std::exchange(has_announced_, true)) {
      own_.tally.update([&](wire::ProgressT& progress) {
        progress.ended_lanes = 1;
        progress.last_step = *ended_at_;
      });
      wire::BeatT beat;
      beat.pulse = own_.pulse.beats();
      own_.tell(cluster::message(std::move(beat)));
    }
    if (keeps_others_waiting() && own_.gate.admits(*step_)) return take_step(nullptr);
    const Pulse::Wait wait(own_.pulse, Pulse::kSomePeer);
    std::this_thread::sleep_for(std::chrono::duration<double>(kMomentSeconds));
  }

  roles::Assignment& own_;
  const roles::Job& job_;
  Desk& desk_;
  const Declarations* declarations_ = nullptr;
  std::unique_ptr<roles::ShardHost> shards_;
  std::unique_ptr<Link> link_;
  Counters past_;
  size_t lane_ = 0;
  std::optional<uint64_t> step_;      // The lane's next. Unset until the first start.
  std::optional<uint64_t> ended_at_;  // The steps that the program took, once it has ended.
  Desk::Held sent_;                   // The push that is under way as that step.
  bool has_announced_ = false;        // The meeting or the end, in this formation.
};

}  // namespace

std::unique_ptr<roles::Work> make_lane_work(roles::Assignment& assignment, Desk& desk) {
  return std::make_unique<LaneWork>(assignment, desk);
}

}  // namespace flotilla::client
