#include "roles/run/output_folder.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "config/yaml.h"
#include "roles/run/earlier_run.h"
#include "roles/run/first_model.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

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
  const auto inherit = [&](const auto& find_file) {
    try {
      if (!job.sets_verbatim && !job.data.verbatim && fs::exists(find_file()))
        job.data.verbatim = Job(load_stored_job(find_file())).data.verbatim;
    } catch (const std::exception&) {  // It is reported when its turn comes.
    }
  };
  if (!output.empty()) inherit([file = OutputPaths::choose(output, job).job()] { return file; });
  for (const std::string& model : job.trainer.init_from)
    inherit([&] { return FirstModel::job_file(model); });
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
