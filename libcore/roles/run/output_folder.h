// The folder that a run writes. docs/model-format.md describes its files.
#pragma once

#include <optional>
#include <string>

#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/model_files.h"
#include "cluster/election.h"
#include "roles/job/job.h"
#include "roles/run/journal.h"
#include "roles/run/summary.h"

namespace flotilla::roles {

inline constexpr const char* kLedgerFile = "ledger.json";  // In a model's folder.

struct OutputPaths {
  // `pattern` with "{job_hash}" filled in. If it is empty, a new folder is made under runs/.
  static OutputPaths choose(std::string pattern, const Job& job);

  Path model() const { return folder / "model"; }
  Path best_model() const { return folder / "best-model"; }
  Path published() const { return folder / "published"; }
  Path keys() const { return folder / "keys"; }
  Path rejects() const { return folder / "rejects.jsonl"; }
  Path checkpoints() const { return folder / "checkpoints"; }
  Path journal() const { return folder / "journal.json"; }
  Path report() const { return folder / "report.html"; }
  Path events() const { return folder / "tensorboard"; }
  Path summary() const { return folder / "summary.json"; }
  Path job() const { return folder / "resolved-job.yaml"; }
  Path job_info() const { return folder / "job_info.yaml"; }
  // What the cluster has settled of an open job.
  Path choice(const Job& job) const {
    return folder / (job.trainer.own_loop ? "declared.yaml" : "auto-strategy.yaml");
  }
  Path lock() const { return folder / ".lock"; }
  Path log(std::string node) const;

  // Whether this is the very folder that the scheduler with this mark holds.
  bool has_mark(const std::string& mark) const;
  // Throws unless a file can be made in it.
  void probe() const;

  Path folder;
};

// What a job finds of an earlier run of itself.
struct EarlierRun {
  bool was_finished() const { return trained && trained->verdict && trained->verdict->finished(); }
  bool goes_on() const { return trained || !checkpoints.empty() || was_cut_off; }

  std::optional<size_t> lanes;
  bool on_gpus = false;
  std::optional<Summary> trained;  // Set if its model is there.
  bool finished = false;           // If so, nothing is left to do.
  std::optional<Path> outgrown;    // Where a model of fewer epochs is to be put aside.
  std::vector<checkpoint::Manifest> checkpoints;  // Oldest first.
  std::map<std::string, std::string> damaged;     // What is wrong with the others, by name.
  Journal journal;                // That of a job which may still run, or a new one.
  bool has_only_journal = false;  // From etcd. It is of this run only if a node comes back.
  bool was_cut_off = false;       // Its scheduler ended with no verdict.
  std::optional<Summary> summary;
  checkpoint::Edition published;  // The newest.
  std::string published_digest;
};

// The scheduler's hold on the folder, which no other run can have while this object lasts.
class OutputFolder {
 public:
  // Throws InputError rather than touch a model that is not this job's.
  // An elected scheduler has the journal from etcd, and takes the folder over from the last leader.
  OutputFolder(OutputPaths paths, const Job& job, const cluster::Election::Outcome* elected);

  const OutputPaths& paths() const { return paths_; }
  const EarlierRun& earlier() const { return earlier_; }
  // It tells this folder from any other at the same path, and this scheduler from earlier ones.
  const std::string& mark() const { return mark_; }

  void store_job(const Job& job, size_t lanes) const;

 private:
  OutputPaths paths_;
  File lock_;
  EarlierRun earlier_;
  std::string mark_;
};

// Unless the job sets `data.verbatim`, it keeps that of the run in `output` or of its first model,
// since other spellings would be other ids.
void inherit_spelling(Job& job, const std::string& output);

// A hash of all on which the nodes of a job agree.
std::string settings_hash(const Job& job);

}  // namespace flotilla::roles
