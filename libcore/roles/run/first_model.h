// What a job starts from: the model of `trainer.init_from`, and pretrained vectors.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/saved_model.h"
#include "roles/run/transplant.h"

namespace flotilla::roles {

// What gives weights their meaning, and does not show in their names or shapes.
config::Value meaning_of(const Job& job);

// All of it throws InputError, and nothing else, for one that is missing, damaged or does not suit.
class FirstModel {
 public:
  // The job of the model, the checkpoint or the run in a folder.
  static Path job_file(const Path& folder);

  // It reads only manifests and the job. `job` must outlive it.
  explicit FirstModel(const Job& job);
  FirstModel(const FirstModel&) = delete;

  // As `data::fit_text` has it.
  const std::string& fit() const { return source_.fit; }
  // How often its optimizers have run, if their state is taken.
  uint64_t updates() const { return transplant_.takes_state() ? source_.updates : 0; }
  // It tells this model from any other.
  const std::string& mark() const { return source_.mark; }
  bool adds_tables() const { return !transplant_.zeroed().empty(); }
  bool loads(size_t parameter) const { return transplant_.loads(parameter); }
  // Lines for the log.
  std::vector<std::string> describe() const;

  void verify(Pulse& pulse) const;
  void load(table::Store& store, Pulse& pulse) const;

 private:
  struct Source {
    Path folder;
    Path job_file;
    bool is_checkpoint = false;
    std::string mark;
    std::string fit;
    uint64_t updates = 0;
    std::string held_pass;
  };

  static Source locate(const Path& folder, bool wants_state);
  Job read_job();
  void read(Pulse& pulse, const table::ShardSet& shards,
            const std::function<void(const table::Piece&, const table::ShardSet&)>& visit) const;

  const Job& job_;
  Source source_;
  const Job old_;
  const Transplant transplant_;
};

// That of `trainer.init_from`. Empty with no such model.
std::string first_fit(const Job& job);

// Reads the job's pretrained vectors, into the store's shards unless it is null. Returns a line on
// each file. What `trainer.init_from` loads takes none.
std::vector<std::string> load_pretrained(const Job& job, table::Store* store, Pulse& pulse);

}  // namespace flotilla::roles
