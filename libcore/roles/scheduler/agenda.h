#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "roles/scheduler/checkpointer.h"
#include "roles/scheduler/inventory.h"
#include "roles/scheduler/outages.h"
#include "roles/scheduler/results.h"
#include "roles/scheduler/roster.h"

namespace flotilla::roles {

// The tasks that take a cluster from its start to a model, whoever comes and goes: a state machine
// with no sockets and no clock. Each step gives some nodes a task, and names what must hold before
// the next.
//
// Every start is a regrouping (regrouping.cc): all nodes halt and say what they hold, and a new
// formation goes on from there. It then trains and saves (agenda.cc), and evaluates
// (evaluating.cc). The model is saved before it is evaluated, so that bad evaluation data cannot
// cost the training.
//
// Each pass of dated data has formations of its own, and so has the wait between two (daily.cc).
// Programs with their own loop meet through it (meetings.cc).
class Agenda {
 public:
  // There must be an active worker. Throws InputError if the workers do not suit the job.
  Agenda(const Job& job, const EarlierRun& earlier, cluster::Membership& members, Effects& effects,
         double recovery_timeout, double now);

  // Events are recorded, and `advance` acts on them. Both throw if the job cannot go on.
  void advance(double now);
  void hear(cluster::Member& member, const cluster::Message& message, double now);
  void take_progress(cluster::Member& member, const wire::ProgressT* progress, double now);
  void take_scores(const wire::BeatT& beat) { results_.take_scores(beat); }
  void chore_done(const std::string& error, double now);
  // A node has got ready. Throws InputError, which is its fault alone, if it does not suit the job.
  void admit(cluster::Member& member, double now);
  // A node is about to be removed.
  void lose(cluster::Member& member, const std::string& message, double now);
  // Saves what can be saved, and then ends with this verdict.
  void close(Verdict verdict);

  // The fewest nodes with which the job goes on, or without its state starts again.
  cluster::Size least_size(bool has_state) const;
  bool is_training() const { return phase_ == Phase::kTraining; }
  const std::optional<Verdict>& verdict() const { return verdict_; }
  // The figures so far, with no verdict.
  Summary summary() const;
  // Sets all but the nodes.
  void fill(wire::StatusT& status) const;
  // Null between two formations.
  const Roster* roster() const { return roster_.get(); }

 private:
  enum class Phase { kHalting, kPreparing, kTraining, kSaving, kEvaluating, kWaiting };
  using ModelKind = StagedModel::Kind;
  struct Commit {
    ModelKind kind;
    std::string digest;
  };
  using Condition = bool (Agenda::*)() const;
  using Step = void (Agenda::*)();

  void when(Condition condition, Step step);
  template <class Task>
  void assign(cluster::Member& member, Task task) {
    if (member.tasks++ == 0) member.advanced_at = now_;
    effects_.send(member.connection, cluster::message(std::move(task)));
  }
  bool is_idle() const;
  void take_done(cluster::Member& member, const wire::DoneT& done);
  void plot(bool is_last);
  void conclude();

  // Regrouping.
  void check_worker(cluster::Member& worker) const;
  void take_failure(const cluster::Member& member, const wire::FailureT& failure);
  void recover(Verdict cause);
  void regroup();
  void halt(cluster::Member& member);
  bool has_halted() const;
  std::optional<cluster::Standing> survey(bool counts_all) const;
  bool can_spare(cluster::Member& member);
  bool mend_link();
  void locate_failure(const std::optional<cluster::Standing>& standing);
  void decide();
  void fetch(const cluster::Standing& standing);
  void end_fetch();
  Outset restore();
  void take_up_first_model(Outset& outset);
  void salvage();
  void end_salvage();
  void release_leavers(bool is_kept);
  void release(cluster::Member& member, const Verdict& verdict);
  void prepare(Outset outset);
  void sample();
  void count();
  void make_plan(const DataLayout& data);
  void start();
  void announce_cast();
  void end_start();

  // Training, and what follows it.
  void resume();
  bool wants_regrouping() const;
  bool wants_pause() const;
  void pause();
  bool are_held() const;
  void level();
  void rest();
  void end_pause();
  void change_formation();
  void end_training(bool is_early);
  bool has_lane_state() const {
    return job_.strategy.step.lane_field() != nullptr && job_.layout.has_any(Home::kWorkers);
  }
  std::vector<Checkpointer::Writer> writers(bool of_checkpoint) const;
  std::optional<data::Ledger> agreed_ledger(bool of_checkpoint) const;
  void cut(Step then);
  void end_cut();
  bool is_disk_idle() const { return !checkpointer_.is_busy() && !committing_ && !errand_; }
  void save_last_cut();
  void end_last_cut();
  void start_saving(ModelKind kind, Step then);
  void start_commit(ModelKind kind);
  void save();
  void commit();

  // Evaluating.
  bool has_reached(uint64_t step) const;
  void start_evaluation(bool goes_on, Step then);
  train::Evaluation end_evaluation(uint64_t step);
  void begin_trial();
  void judge_trial();
  void save_best();
  void commit_best();
  void record_trial(const std::string& digest);
  void end_trial();
  void evaluate();
  void finish();

  // Dated data.
  void open_pass();
  void end_open();
  void score_pass();
  void end_scoring();
  void end_pass();
  void publish();
  void commit_pass();
  void report_pass(const char* outcome);
  std::string describe_held() const;
  void await_pass();
  bool wants_look() const;
  void look();
  void heed_sighting();
  void report_gaps();
  void begin_pass(const std::string& name);

  // Meetings.
  std::vector<std::string> absent_from_meeting() const;
  const wire::MeetT* full_meeting() const;
  void heed_meeting();
  void end_meeting(const Verdict& verdict);
  void attend();
  void await_save();
  void end_save();
  void load(const std::string& folder);
  void end_errand(const std::string& error);

  const Job& job_;
  cluster::Membership& members_;
  Effects& effects_;
  double now_;
  Inventory inventory_;
  const size_t lanes_;
  const bool on_gpus_;
  const bool was_on_gpus_;
  const bool was_running_;
  Journal journal_;
  Checkpointer checkpointer_;
  Outages outages_;
  Results results_;
  std::unique_ptr<Plan> plan_;
  std::unique_ptr<Roster> roster_;

  Phase phase_ = Phase::kHalting;
  Condition condition_ = nullptr;
  Step step_ = nullptr;
  Step after_cut_ = nullptr;
  double decide_at_ = 0;
  double paused_at_ = 0;
  std::string missing_;
  bool has_formed_ = false;
  bool has_started_ = false;
  bool is_salvaging_ = false;  // The formation is only to take a checkpoint.
  std::optional<Commit> committing_;
  uint64_t until_ = 0;     // The step that the workers were last given.
  uint64_t limit_ = 0;     // How far they may go with no scheduler.
  bool was_held_ = false;  // Or else they have stopped by themselves.
  bool is_on_trial_ = false;
  bool is_trained_;             // The model is in the output folder.
  bool lacks_changes_ = false;  // A host cannot write the delta that is being published.
  bool is_next_pass_ = false;   // The regrouping has no other cause.
  Trials::Trial trial_;
  std::vector<std::string> nccl_ids_;
  graph::Staging staging_;  // Of a pipeline, once a worker has cut it.
  std::map<const cluster::Member*, uint64_t> reaches_;
  std::set<const cluster::Member*> caught_up_;
  // The hosts that are about to switch to other shards, and which of them have been copying.
  std::map<cluster::Member*, table::ShardSet> targets_;
  std::vector<cluster::Member*> copiers_;
  std::string opened_;  // The pass whose files the inventory has.
  checkpoint::Edition published_;
  std::string published_digest_;
  checkpoint::Edition publishing_;
  wire::SightingT sighting_;
  double waiting_since_ = 0;
  double look_at_ = 0;
  double reminded_at_ = 0;
  std::map<const cluster::Member*, wire::MeetT> meetings_;
  double meeting_began_at_ = 0;
  double meeting_noted_at_ = 0;
  std::optional<wire::Purpose> errand_;  // The chore of a meeting.
  std::optional<Verdict> closing_;
  int faults_in_closing_ = 0;
  std::optional<Verdict> verdict_;
};

}  // namespace flotilla::roles
