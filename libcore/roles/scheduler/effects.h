#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/model_folder.h"
#include "cluster/membership.h"
#include "roles/run/job_info.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {

// A model whose parts have been written.
struct StagedModel {
  enum class Kind { kFinal, kBest, kPass };

  std::string staging;
  Kind kind = Kind::kFinal;
  std::vector<checkpoint::Part> parts;
  checkpoint::StoredLedger ledger;
  std::string job;  // As `Job::scoring_yaml`.
  checkpoint::Edition edition;
};

// What the scheduler's state machines do to the world.
class Effects {
 public:
  virtual ~Effects() = default;
  virtual void send(net::ConnectionId to, cluster::Message message) = 0;
  virtual void close(net::ConnectionId connection) = 0;
  virtual void note(const std::string& line) = 0;
  virtual void warn(const std::string& line) = 0;
  // A point of one of the training's curves.
  virtual void plot(const std::string& /*name*/, uint64_t /*step*/, double /*value*/) {}
  virtual void store_job(size_t lanes) = 0;
  // For each formation that trains. It does not throw.
  virtual void store_cast(const Cast& /*cast*/) {}
  // What follows from the last of those.
  virtual std::string job_info() const { return ""; }
  virtual void store_summary(const Summary& summary) = 0;
  // It does not throw. If the journal cannot be written there is none.
  virtual void store_journal(const Journal& journal) = 0;

  // Each starts a chore, of which there is one at a time. `Coordinator::chore_done` is to be called
  // at its end. Folders are given by name.
  virtual void commit_model(StagedModel model) = 0;
  virtual void copy_model_to_best() = 0;
  virtual void commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                                 std::set<std::string> damaged) = 0;
  virtual void remove_unfinished() = 0;
  // For programs: a checkpoint to a folder of theirs, and from one with this new manifest.
  virtual void export_checkpoint(const std::string& /*name*/, const Path& /*folder*/) {}
  virtual void import_checkpoint(const Path& /*folder*/, const checkpoint::Manifest& /*manifest*/,
                                 const std::set<std::string>& /*damaged*/) {}
  // The manifest in such a folder. It is no chore. Throws unless it suits the job.
  virtual checkpoint::Manifest read_exported(const Path& /*folder*/) const { return {}; }

  // Tells those who wait for a node to leave how it went.
  void answer_askers(const cluster::Member& member, const Verdict& verdict) {
    const Verdict answer{
        verdict.finished() ? verdict.outcome : wire::Outcome::Failed,
        member.name + (verdict.finished() ? " has left"
                                          : " has not handed its work over: " + verdict.message)};
    for (const net::ConnectionId asker : member.askers)
      send(asker, cluster::message(answer.stop()));
  }
};

}  // namespace flotilla::roles
