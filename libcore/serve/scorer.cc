#include "serve/scorer.h"

#include <cmath>
#include <condition_variable>
#include <mutex>

#include "base/log.h"
#include "base/resources.h"
#include "base/team.h"
#include "base/text.h"
#include "config/yaml.h"
#include "roles/run/first_model.h"
#include "train/tally.h"

namespace flotilla::serve {
namespace {

using roles::Job;

// Reading a model never runs a command.
Job scoring_job(const Model& model, const std::vector<std::string>& assignments) {
  model.graph();
  config::Value source = roles::load_stored_job(model.manifest().job_file());
  const config::Value command = source["data"]["pipe_command"];
  source = without_commands(source);
  const Job& saved = model.job();
  const config::Value changes = roles::JobArguments{.assignments = assignments}.load();
  for (const std::string& section : changes.names) {
    if (section != "data" && section != "evaluation")
      changes[section].fail("only keys of data and evaluation apply to a saved model");
  }
  for (const auto& [section, keys] :
       {std::pair{"data",
                  "train eval holdout holdout_by holdout_from keep_negatives stream local "
                  "in_memory max_bad_fraction"},
        {"evaluation", "every_steps patience keep_best metric task min_gain"}}) {
    for (const std::string& key : split(keys, ' ')) {
      if (!changes[section][key].is_null())
        changes[section][key].fail("this is for training; remove it");
    }
  }
  if (saved.data.skip_lines > 0 && changes["data"]["skip_lines"].is_null()) {
    log::warning(
        "as in training, {} of each text file will be skipped; --set data.skip_lines=0 changes "
        "that",
        counted(static_cast<uint64_t>(saved.data.skip_lines), "line"));
  }
  config::merge(source, changes);
  Job job(source);
  if (const auto change = config::first_difference(meaning_of(job), meaning_of(saved)))
    throw InputError("--set: {} is {} in the model, and its weights need that; remove it",
                     change->key, change->right);
  if (!command.is_null() && !job.data.pipe_command) {
    log::warning(
        "the model was trained on the output of {}, which is not run; if these files need it, give "
        "it with "
        "--set data.pipe_command=...",
        quote(command.text));
  }
  return job;
}

data::Purpose only_needed(data::Purpose purpose, const graph::Schedule& schedule) {
  const std::vector<std::string>& columns = schedule.graph().signature().sparse_columns;
  purpose.has_dense = graph::sources_of(schedule.graph().nodes(), schedule.output_node())[0];
  purpose.unread = columns;
  for (const graph::Traits& op : schedule.traits()) {
    for (const size_t column : op.columns) std::erase(purpose.unread, columns[column]);
  }
  return purpose;
}

}  // namespace

// Threads take turns to read a batch, score theirs side by side, and take turns again to finish.
class Scorer::Run {
 public:
  Run(Scorer& scorer, const std::vector<std::string>& paths, const data::Purpose& purpose,
      const Visit& visit, std::optional<size_t> node)
      : scorer_(scorer),
        job_(scorer.job_),
        visit_(visit),
        schedule_(graph::Schedule::forward(*job_.graph, {}, backend::cpu_device(), node)),
        recipe_(job_.data, only_needed(purpose, schedule_)),
        patience_{scorer.pulse_, job_.data.pipe_command ? job_.cluster.reading_limit() : INFINITY},
        files_(input::find_files(paths, "", job_.data, patience_)) {}

  void work() try {
    Forward forward(scorer_.model_, schedule_);
    Batch batch{data::Examples(recipe_)};
    while (const std::optional<uint64_t> turn = read(batch)) {
      batch.outputs = forward.run(batch.examples);
      finish(*turn, visit_(batch));
    }
  } catch (...) {
    const std::lock_guard lock(turn_mutex_);
    has_failed_ = true;
    turned_.notify_all();
    throw;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr size_t kBatchRows = 512;

  // Returns the batch's turn. Unset at the end.
  std::optional<uint64_t> read(Batch& batch) {
    const std::lock_guard lock(reader_mutex_);
    if (failure_ || has_failed_ || (!reader_ && next_file_ == files_.size())) return std::nullopt;
    batch.examples.size = 0;
    batch.skipped.clear();
    try {
      while (batch.examples.size + batch.skipped.size() < kBatchRows &&
             (reader_ || next_file_ < files_.size())) {
        if (!reader_)
          reader_ = std::make_unique<data::Reader>(recipe_, files_[next_file_++], 0, patience_);
        reader_->next() ? parse(batch) : end_file();
      }
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
    return batches_++;
  }

  void parse(Batch& batch) {
    try {
      reader_->parse(batch.examples);
    } catch (const data::BadRow& bad) {
      train::check_bad_rows(++bad_rows_, job_.data.bad_row_limit(0), bad.what());
      batch.skipped.emplace_back(batch.examples.size, bad);
    }
  }

  void end_file() {
    reader_.reset();
    input::check_unchanged(files_[next_file_ - 1], job_.data, patience_);
  }

  void finish(uint64_t turn, const std::function<void()>& action) {
    std::unique_lock lock(turn_mutex_);
    turned_.wait(lock, [&] { return turn == turn_ || has_failed_; });
    if (has_failed_) return;
    action();
    ++turn_;
    turned_.notify_all();
  }

  Scorer& scorer_;
  const Job& job_;
  const Visit& visit_;
  const graph::Schedule schedule_;
  const data::Recipe recipe_;
  const data::Patience patience_;
  const std::vector<input::FileInfo> files_;

  std::mutex reader_mutex_;
  std::unique_ptr<data::Reader> reader_;
  size_t next_file_ = 0;
  uint64_t batches_ = 0;
  uint64_t bad_rows_ = 0;
  std::exception_ptr failure_;

  std::mutex turn_mutex_;
  std::condition_variable turned_;
  uint64_t turn_ = 0;
  std::atomic<bool> has_failed_ = false;
};

Scorer::Scorer(const std::string& folder, const std::vector<std::string>& assignments)
    : model_(folder, pulse_), job_(scoring_job(model_, assignments)) {}

void Scorer::score(const std::vector<std::string>& paths, const data::Purpose& purpose,
                   const Visit& visit, std::optional<size_t> node) {
  Run run(*this, paths, purpose, visit, node);
  Team(Cgroup().allowed_cores(usable_cores().size()), "score").run([&](size_t /*member*/) {
    run.work();
  });
  run.rethrow();
}

}  // namespace flotilla::serve
