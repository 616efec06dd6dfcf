#include "roles/output_folder.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "config/yaml.h"
#include "input/files.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobHeader = "# The job of this run, with its defaults. Format 1.\n";
constexpr std::string_view kHashField = "{job_hash}";
constexpr size_t kMaxLockBytes = 1024;
constexpr size_t kMaxJournalBytes = 64 << 20;

Path make_new_run_folder() {
  make_folder("runs");
  const std::string stem = fmt::format("runs/{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  for (int number = 1;; ++number) {
    Path folder = number == 1 ? stem : fmt::format("{}-{}", stem, number);
    std::error_code error;
    if (fs::create_directory(folder, error)) return folder;
    if (error) throw_file_error("make the folder", folder, error.value());
  }
}

std::string read_mark(const OutputPaths& paths) {
  try {
    return read_file(paths.lock(), kMaxLockBytes);
  } catch (const InputError&) {
    return "";
  }
}

std::string last_job_id(const OutputPaths& paths) {
  return split(read_mark(paths), ' ')[0];
}

// A leader that is frozen or cut off keeps its lock, though it no longer writes.
File take_lock(const OutputPaths& paths, const cluster::Election::Outcome* elected) {
  make_folder(paths.folder);
  File lock = File::append(paths.lock());
  if (lock.try_lock()) return lock;
  if (elected != nullptr && elected->journal &&
      mentions_job(*elected->journal, last_job_id(paths))) {
    fs::remove(paths.lock());
    return take_lock(paths, nullptr);
  }
  throw Error("another run is writing to {}; stop it, or choose another --output",
              paths.folder.string());
}

std::optional<Job> read_stored_job(const OutputPaths& paths) {
  if (!fs::exists(paths.job())) return std::nullopt;
  if (!read_file(paths.job(), config::kMaxFileBytes).starts_with(kJobHeader)) {
    throw InputError("{} was not written by this release of Flotilla; choose another --output",
                     paths.job().string());
  }
  return Job(load_stored_job(paths.job()));
}

// Unset where the scheduler cannot see the data on its disks, which only workers need to.
std::optional<DataSize> visible_size(const config::Paths& patterns,
                                     const data::DataOptions& options) {
  if (options.local || std::ranges::any_of(patterns, config::is_url)) return std::nullopt;
  std::vector<uint64_t> bytes;
  Pulse pulse;
  try {
    for (const input::FileInfo& file : input::find_files(patterns, "", options, {pulse}))
      bytes.push_back(file.bytes);
  } catch (const InputError&) {
    return std::nullopt;
  }
  return DataSize::of(bytes);
}

bool measures_alike(const Job& one, const Job& other) {
  const auto measured = [](const Job& job) {
    return std::tie(job.data.eval, job.evaluation.group_by, job.evaluation.slices,
                    job.evaluation.weighted);
  };
  return measured(one) == measured(other);
}

void find_checkpoints(const OutputPaths& paths, const Job& job, uint64_t epochs,
                      EarlierRun& earlier) {
  for (const Path& folder : checkpoint::list_checkpoints(paths.checkpoints())) {
    try {
      checkpoint::Manifest manifest = checkpoint::Manifest::read(folder);
      if (manifest.name() != folder.filename()) {
        throw checkpoint::Damaged("{} was renamed from {}", folder.string(), manifest.name());
      }
      const DataSize trained{manifest.data_files, manifest.data_bytes};
      visible_size(job.data.train, job.data).value_or(trained).check_same_as(trained);
      if (!job.data.stream && std::ranges::max(manifest.trained.ledger.positions()) >
                                  epochs * manifest.trained.order.steps_per_epoch()) {
        throw InputError(
            "trainer.epochs is {}, but {} is past that; raise it, or choose another --output",
            epochs, folder.string());
      }
      earlier.checkpoints.push_back(std::move(manifest));
    } catch (const checkpoint::Damaged& damage) {
      earlier.damaged[folder.filename()] = damage.what();
    }
  }
}

bool asks_for_more(const Job& job, const Job& stored, const Summary& summary) {
  const bool has_more_epochs = job.trainer.epochs > stored.trainer.epochs;
  if (!summary.trials.has_stopped) return has_more_epochs;
  const bool has_patience = summary.trials.stop_step(job.evaluation) == UINT64_MAX;
  if (has_more_epochs && !has_patience)
    throw InputError(
        "the run stopped early, so more epochs would change nothing; raise evaluation.patience");
  return has_patience;
}

EarlierRun find_earlier_run(const OutputPaths& paths, Job job) {
  const std::optional<Job> stored = read_stored_job(paths);
  const std::optional<Summary> summary = Summary::read(paths.summary());
  const bool has_model = fs::exists(paths.model());
  const bool has_checkpoints = !checkpoint::list_checkpoints(paths.checkpoints()).empty();
  if (!has_model && has_checkpoints && !stored) {
    throw InputError("{} cannot be resumed without {}; restore that, or choose another --output",
                     paths.checkpoints().string(), paths.job().string());
  }
  if (has_model && (!stored || !summary || summary->model_digest.empty())) {
    throw InputError(
        "{} is there already, and no run of this folder made it; choose another --output",
        paths.model().string());
  }
  if (!stored) return {};

  if (!job.trainer.lanes) job.trainer.lanes = stored->trainer.lanes;
  const bool goes_on = has_model && has_checkpoints && asks_for_more(job, *stored, *summary);
  const auto epochs = static_cast<uint64_t>(job.trainer.epochs);
  // Lanes that stream are in epochs of their own, so their number is part of such a job.
  if ((goes_on || !has_model) && !job.data.stream) job.trainer.epochs = stored->trainer.epochs;
  // A checkpoint knows its data by size and content, wherever that has been moved.
  const config::Paths train = job.data.train;
  if (has_checkpoints && (goes_on || !has_model)) job.data.train = stored->data.train;
  if (const auto change = job.difference(*stored, config::Scope::kModel)) {
    if (!has_model && !has_checkpoints) return {};
    throw InputError(
        "{} holds {} of another job: {} is {} here, and was {}; choose another --output{}",
        paths.folder.string(), has_model ? "the model" : "checkpoints", change->key, change->left,
        change->right, has_model ? ", and to go on from that model set trainer.init_from" : "");
  }
  job.data.train = train;
  EarlierRun earlier{stored->trainer.choose_lanes(1), summary && summary->on_gpus};
  if (goes_on || !has_model) find_checkpoints(paths, job, epochs, earlier);
  if (!summary) return earlier;
  earlier.summary = summary;
  if (has_model || has_checkpoints) {
    earlier.journal = {.recoveries = summary->recoveries, .steps_redone = summary->steps_redone};
  }
  if (goes_on) {
    Path aside = paths.folder / fmt::format("model-step-{}", summary->steps);
    while (fs::exists(aside)) aside += "+";
    earlier.outgrown = aside;
  } else if (has_model) {
    earlier.trained = summary;
    visible_size(job.data.train, job.data)
        .value_or(summary->training_data)
        .check_same_as(summary->training_data);
    const DataSize evaluated = summary->evaluation_data;
    earlier.finished =
        earlier.was_finished() && measures_alike(job, *stored) &&
        visible_size(job.data.evaluation_paths(), job.data).value_or(evaluated) == evaluated;
  }
  return earlier;
}

// Nodes that still run belong to the job only if it has not changed.
void find_journal(const OutputPaths& paths, const Job& job,
                  const cluster::Election::Outcome* elected, EarlierRun& earlier) {
  earlier.journal.job_id = earlier.finished ? last_job_id(paths) : random_hex(8);
  earlier.journal.settings = settings_hash(job);
  if (earlier.finished || (elected != nullptr ? !elected->journal : !fs::exists(paths.journal())))
    return;
  try {
    const Journal found =
        elected != nullptr
            ? Journal::parse(*elected->journal, "the journal in etcd")
            : Journal::parse(read_file(paths.journal(), kMaxJournalBytes), paths.journal());
    earlier.was_cut_off = found.settings == earlier.journal.settings;
    if (earlier.was_cut_off) earlier.journal = found;
    earlier.has_only_journal = elected != nullptr && !fs::exists(paths.job());
    if (earlier.was_cut_off && found.lanes > 0 && !earlier.lanes) earlier.lanes = found.lanes;
  } catch (const checkpoint::Damaged& damage) {
    log::warning("{}, so nodes that still run cannot be taken back", damage.what());
  }
}

}  // namespace

OutputPaths OutputPaths::choose(std::string pattern, const Job& job) {
  if (pattern.empty()) return {make_new_run_folder()};
  for (size_t at = 0; (at = pattern.find(kHashField, at)) != std::string::npos;) {
    pattern.replace(at, kHashField.size(), job.hash());
  }
  return {pattern};
}

Path OutputPaths::log(std::string node) const {
  std::replace(node.begin(), node.end(), '/', '_');
  return folder / "logs" / (node + ".log");
}

bool OutputPaths::has_mark(const std::string& mark) const {
  return read_mark(*this) == mark;
}

void OutputPaths::probe() const {
  const Path file = folder / (".probe-" + random_hex(8));
  File::create(file);
  std::error_code ignored;
  fs::remove(file, ignored);
}

void inherit_spelling(Job& job, const std::string& output) {
  std::vector<Path> files;
  if (!output.empty()) files.push_back(OutputPaths::choose(output, job).job());
  for (const std::string& model : job.trainer.init_from) files.push_back(Path(model) / "job.yaml");
  for (const Path& file : files) {
    try {
      if (!job.sets_verbatim && !job.data.verbatim && fs::exists(file))
        job.data.verbatim = Job(load_stored_job(file)).data.verbatim;
    } catch (const std::exception&) {  // It is reported when its turn comes.
    }
  }
}

std::string settings_hash(const Job& job) {
  return fmt::format("{:016x}", hash_text(config::to_line(job.write(config::Scope::kCluster))));
}

OutputFolder::OutputFolder(OutputPaths paths, const Job& job,
                           const cluster::Election::Outcome* elected)
    : paths_(std::move(paths)),
      lock_(take_lock(paths_, elected)),
      earlier_(find_earlier_run(paths_, job)) {
  find_journal(paths_, job, elected, earlier_);
  mark_ = earlier_.journal.job_id + " " + random_hex(4);
  fs::resize_file(paths_.lock(), 0);
  lock_.write(std::as_bytes(std::span(mark_)));
  lock_.sync();
  make_folder(paths_.folder / "logs");
}

void OutputFolder::store_job(const Job& job, size_t lanes) const {
  JobOptions stored = job;
  stored.trainer.lanes = static_cast<int64_t>(lanes);
  write_file_atomically(paths_.job(), std::string(kJobHeader) + config::to_yaml(stored.write()));
}

}  // namespace flotilla::roles
