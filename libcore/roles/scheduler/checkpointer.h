#pragma once

#include <map>
#include <optional>

#include "cluster/membership.h"
#include "roles/scheduler/effects.h"

namespace flotilla::roles {

// Which checkpoints there are, when the next is due, and the one that is being written: a state
// machine with no sockets and no clock. A save that fails is reported, and harms nothing else.
class Checkpointer {
 public:
  struct Writer {
    cluster::Member* member;
    table::ShardSet shards;  // None for the replica.
  };

  Checkpointer(const Job& job, const EarlierRun& earlier, Effects& effects, double now);

  // Null if there is none that is thought to be whole.
  const checkpoint::Manifest* newest() const { return kept_.empty() ? nullptr : &kept_.back(); }
  // Whether that one has so many batches.
  bool has(uint64_t batches) const;
  void condemn_newest(const std::string& damage);

  // The step, after this one, at which a synchronous job has to pause.
  uint64_t next_step(uint64_t step) const;
  bool is_due(uint64_t step, double now) const;
  bool is_busy() const { return state_ != State::kIdle; }
  // Steps are counted from here.
  void pass(uint64_t step) { step_ = step; }

  // The one that is due is not needed.
  void skip(double now);

  // Returns a task for each writer, for a cut at `step`. Once they have done those, `seal` is to be
  // called.
  std::vector<wire::SnapshotT> begin(const std::vector<Writer>& writers, uint64_t formation,
                                     uint64_t step, double now);
  // The manifest needs no parts. It is dropped unless `is_consistent`.
  void seal(checkpoint::Manifest manifest, bool is_consistent, double pause_seconds);
  // Makes a saved state the newest checkpoint, by a chore.
  void take_over(const Path& folder, checkpoint::Manifest manifest, double now);
  // The tasks may never be done.
  void interrupt();
  void hear(const wire::SavedT& saved);
  void lose(const cluster::Member& member);
  void tick(double now);
  void chore_done(const std::string& error, double now);
  bool has_damaged() const { return !damaged_.empty(); }

 private:
  enum class State { kIdle, kCutting, kWriting, kCommitting, kRemoving };
  struct Open {
    const cluster::Member* member;
    uint64_t saved_bytes;
    double advanced_at;
  };

  bool is_open() const { return state_ == State::kCutting || state_ == State::kWriting; }
  void commit_if_whole();
  void abandon(const std::string& why);

  const Job& job_;
  Effects& effects_;
  std::vector<checkpoint::Manifest> kept_;
  std::set<std::string> damaged_;
  double cut_at_;
  uint64_t step_ = 0;
  bool is_owed_ = false;  // The last was lost with a node.

  State state_ = State::kIdle;
  uint64_t saves_ = 0;
  uint64_t base_batches_ = 0;
  double pause_seconds_ = 0;
  std::string staging_;
  std::map<size_t, Open> open_;  // By part.
  std::vector<checkpoint::PartFile> parts_;
  checkpoint::Manifest manifest_;
};

}  // namespace flotilla::roles
