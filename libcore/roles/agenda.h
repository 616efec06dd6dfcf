#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_folder.h"
#include "roles/output_folder.h"
#include "roles/plan.h"
#include "roles/roster.h"

namespace flotilla::roles {

// What the scheduler's state machines do to the world.
class Effects {
 public:
  virtual ~Effects() = default;
  virtual void send(net::ConnectionId to, cluster::Message message) = 0;
  virtual void close(net::ConnectionId connection) = 0;
  virtual void note(const std::string& line) = 0;
  virtual void store_job(size_t lanes) = 0;
  virtual void store_summary(const Summary& summary) = 0;
  // Starts to make one model of the parts. `Agenda::committed` is to be called once it has.
  virtual void commit(std::vector<checkpoint::Part> parts) = 0;
};

// The tasks that take a whole cluster from its start to a model: a state machine with no sockets
// and no clock. A phase gives each of some nodes a task, and ends when all have done theirs.
//
// The model is saved before it is evaluated, so that bad evaluation data cannot cost the training.
class Agenda {
 public:
  enum class Phase { kPreparing, kTraining, kSaving, kEvaluating, kFinished };

  // The members must all be ready. It gives out the first tasks, or throws InputError.
  Agenda(const Job& job, const EarlierRun& earlier, cluster::Membership& members, Effects& effects,
         double now);

  // All three throw if the job cannot go on.
  void done(cluster::Member& member, const wire::DoneT& done, double now);
  void committed(double now);
  void check_bad_rows(const cluster::Member& reporter) const;

  Phase phase() const { return phase_; }
  uint64_t steps() const { return plan_ ? plan_->steps() : 0; }
  uint64_t step() const { return totals().batches / roster_.lane_count(); }
  wire::ProgressT totals() const;
  // The figures so far, with no verdict.
  Summary summary() const;
  const Roster& roster() const { return roster_; }

 private:
  void assign(cluster::Member& member, cluster::Message task, double now);
  void check_same_files() const;
  void check_same_device(const EarlierRun& earlier) const;
  void count_files(double now);
  void advance(double now);
  void train(double now);
  void save(double now);
  void evaluate(double now);

  const Job& job_;
  Effects& effects_;
  const Roster roster_;
  const std::vector<cluster::Member*>& workers_;
  const wire::ReadyT files_;  // The first worker's, with which the others agree.
  const bool was_trained_;

  Phase phase_ = Phase::kPreparing;
  size_t open_tasks_ = 0;
  double training_since_ = 0;
  uint64_t bad_rows_at_evaluation_ = 0;
  std::vector<wire::FileCountT> counts_;
  std::vector<std::string> nccl_ids_;
  std::optional<Plan> plan_;
  std::vector<checkpoint::Part> parts_;
  std::optional<train::Metrics> metrics_;
  Summary summary_;
};

}  // namespace flotilla::roles
