#include "roles/output_folder.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/error.h"
#include "config/yaml.h"
#include "data/dataset.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobHeader = "# The job of this run, with its defaults. Format 1.\n";
constexpr std::string_view kHashField = "{job_hash}";
constexpr size_t kMaxLockBytes = 1024;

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

File take_lock(const OutputPaths& paths, const std::string& job_id) {
  make_folder(paths.folder);
  File lock = File::append(paths.lock());
  if (!lock.try_lock()) {
    throw Error("another run is writing to {}; stop it, or choose another --output",
                paths.folder.string());
  }
  fs::resize_file(paths.lock(), 0);
  lock.write(std::as_bytes(std::span(job_id)));
  lock.sync();
  return lock;
}

std::optional<Job> read_stored_job(const OutputPaths& paths) {
  if (!fs::exists(paths.job())) return std::nullopt;
  if (!read_file(paths.job(), config::kMaxFileBytes).starts_with(kJobHeader)) {
    throw InputError("{} was not written by this release of Flotilla; choose another --output",
                     paths.job().string());
  }
  return Job(config::load_yaml(paths.job()));
}

// Unset where the scheduler cannot see the data, which only workers need to.
std::optional<DataSize> visible_size(const config::Paths& patterns) {
  std::vector<uint64_t> bytes;
  try {
    for (const data::DataFile& file : data::find_files(patterns, "")) bytes.push_back(file.bytes);
  } catch (const InputError&) {
    return std::nullopt;
  }
  return DataSize::of(bytes);
}

EarlierRun find_earlier_run(const OutputPaths& paths, Job job) {
  const std::optional<Job> stored = read_stored_job(paths);
  const std::optional<Summary> summary = Summary::read(paths.summary());
  const bool has_model = fs::exists(paths.model());
  if (has_model && (!stored || !summary || summary->model_digest.empty())) {
    throw InputError(
        "{} is there already, and no run of this folder made it; choose another "
        "--output",
        paths.model().string());
  }
  if (!stored) return {};

  if (!job.trainer.lanes) job.trainer.lanes = stored->trainer.lanes;
  if (const auto change = job.difference(*stored, config::Scope::kModel)) {
    if (!has_model) return {};
    throw InputError(
        "{} holds the model of another job: {} is {} here, and was {}; choose another --output, "
        "and to go on from that model set trainer.init_from",
        paths.folder.string(), change->key, change->left, change->right);
  }
  EarlierRun earlier{stored->trainer.choose_lanes(1), summary && summary->on_gpus};
  if (has_model && summary) {
    earlier.trained = summary;
    summary->check_trained_on(visible_size(job.data.train).value_or(summary->training_data));
    const DataSize evaluated = summary->evaluation_data;
    earlier.finished = earlier.was_finished() && job.data.eval == stored->data.eval &&
                       visible_size(job.data.eval).value_or(evaluated) == evaluated;
  }
  return earlier;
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

bool OutputPaths::is_held_by(const std::string& job_id) const {
  try {
    return read_file(lock(), kMaxLockBytes) == job_id;
  } catch (const InputError&) {
    return false;
  }
}

OutputFolder::OutputFolder(OutputPaths paths, const Job& job, const std::string& job_id)
    : paths_(std::move(paths)),
      lock_(take_lock(paths_, job_id)),
      earlier_(find_earlier_run(paths_, job)) {
  make_folder(paths_.folder / "logs");
  fs::remove_all(paths_.staging());
}

void OutputFolder::store_job(const Job& job, size_t lanes) const {
  JobOptions stored = job;
  stored.trainer.lanes = static_cast<int64_t>(lanes);
  write_file_atomically(paths_.job(), std::string(kJobHeader) + config::to_yaml(stored.write()));
}

}  // namespace flotilla::roles
