#include "roles/scheduler/inventory.h"

#include <algorithm>

#include "roles/run/job_files.h"

namespace flotilla::roles {
namespace {

std::string describe_files(const cluster::Member& worker) {
  return fmt::format("{} sees {}", worker.describe(),
                     DataSize::of(worker.ready.file_bytes).describe());
}

}  // namespace

Inventory::Inventory(const Job& job, const Members& first_workers, const std::string& fit)
    : job_(job), rows_(job.data) {
  if (!fit.empty()) fit_ = fit;
  for (const cluster::Member* worker : first_workers) {
    const wire::ReadyT& ready = worker->ready;
    if (!disks_.empty() &&
        (!job.data.local || std::ranges::count(disks_, ready.sample, &Disk::sample) > 0))
      continue;
    for (const Disk& disk : disks_) {
      if ((disk.sample ^ disk.evaluation_sample) == (ready.sample ^ ready.evaluation_sample)) {
        throw InputError(
            "data.local: {}, and {}, with the same training files but other evaluation files; give "
            "both the same",
            disk.first_sight, describe_files(*worker));
      }
    }
    disks_.push_back({describe_files(*worker), ready.file_bytes, ready.train_files, ready.sample,
                      ready.evaluation_sample});
  }
  // The evaluation files may change from run to run.
  std::ranges::sort(disks_, {},
                    [](const Disk& disk) { return disk.sample ^ disk.evaluation_sample; });
  if (!data::needs_fit(job.data)) fit_ = "";
  if (job.has_passes()) close();
}

void Inventory::open(const Members& workers) {
  for (const cluster::Member* worker : workers) {
    const wire::ReadyT& ready = worker->ready;
    if (disks_[0].file_bytes.empty())
      disks_[0] = {describe_files(*worker), ready.file_bytes, ready.train_files, ready.sample,
                   ready.evaluation_sample};
    disk_of(*worker);
  }
}

size_t Inventory::disk_of(const cluster::Member& worker) const {
  bool has_sizes = false;
  for (size_t disk = 0; disk < disks_.size(); ++disk) {
    has_sizes = worker.ready.file_bytes == disks_[disk].file_bytes &&
                worker.ready.train_files == disks_[disk].train_files;
    if (has_sizes && worker.ready.sample == disks_[disk].sample) return disk;
  }
  if (job_.data.local) {
    throw InputError(
        "{}, which no worker had when the job started; with data.local a newcomer needs the very "
        "files of the "
        "worker whose place it takes",
        describe_files(worker));
  }
  throw InputError(
      "the workers' data differ: {}, and {}{}; give every worker the same files, or set data.local",
      disks_[0].first_sight, describe_files(worker), has_sizes ? " with other contents" : "");
}

std::string Inventory::missing(const Members& workers) const {
  for (size_t disk = 0; disk < disks_.size() && job_.data.local; ++disk) {
    if (std::ranges::count(workers, disk, &cluster::Member::disk) == 0)
      return fmt::format("a worker with local data that is gone ({})", disks_[disk].first_sight);
  }
  return "";
}

DataSize Inventory::training_data() const {
  std::vector<uint64_t> bytes;
  for (const Disk& disk : disks_)
    std::ranges::copy(std::span(disk.file_bytes).first(disk.train_files),
                      std::back_inserter(bytes));
  return DataSize::of(bytes);
}

DataSize Inventory::evaluation_data() const {
  std::vector<uint64_t> bytes;
  for (const Disk& disk : std::span(disks_).first(shares_evaluation() ? 1 : disks_.size()))
    std::ranges::copy(std::span(disk.file_bytes).subspan(disk.train_files),
                      std::back_inserter(bytes));
  return DataSize::of(bytes);
}

uint64_t Inventory::identity() const {
  uint64_t hash = 0;
  for (const Disk& disk : disks_) hash = draw(hash, disk.sample ^ disk.evaluation_sample);
  return hash;
}

// A copy of one test set on every disk is evaluated once.
bool Inventory::shares_evaluation() const {
  return !job_.data.holds_out() &&
         std::ranges::count(disks_, disks_[0].evaluation_sample, &Disk::evaluation_sample) ==
             std::ssize(disks_);
}

// Each file goes to the worker of its disk that has the fewest bytes so far.
template <class Task, class IsWanted>
void Inventory::deal(const Members& ranks, std::vector<Task>& tasks,
                     const IsWanted& is_wanted) const {
  for (size_t disk = 0; disk < disks_.size(); ++disk) {
    std::set<std::pair<uint64_t, size_t>> loads;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (ranks[rank]->disk == disk) loads.emplace(0, rank);
    }
    for (uint32_t file = 0; file < disks_[disk].file_bytes.size() && !loads.empty(); ++file) {
      if (!is_wanted(disks_[disk], file)) continue;
      const auto [bytes, rank] = loads.extract(loads.begin()).value();
      tasks[rank].files.push_back(file);
      loads.emplace(bytes + disks_[disk].file_bytes[file] + 1, rank);
    }
  }
}

std::vector<wire::SampleT> Inventory::sampling(const Members& ranks) const {
  std::vector<wire::SampleT> tasks(fit_ || disks_[0].train_files == 0 ? 0 : ranks.size());
  if (tasks.empty()) return tasks;
  deal(ranks, tasks, [](const Disk& disk, uint32_t file) {
    return file < disk.train_files && !disk.sampled.contains(file);
  });
  tasks[0].wants_first_fit = !job_.trainer.init_from.empty();
  return tasks;
}

void Inventory::share_out(const Members& ranks, std::vector<wire::CountT>& tasks) const {
  if (!fit_) return;
  for (wire::CountT& task : tasks) task.fit = *fit_;
  deal(ranks, tasks, [](const Disk& disk, uint32_t file) { return !disk.counts.contains(file); });
}

void Inventory::take(const cluster::Member& worker, const wire::DoneT& done) {
  Disk& own = disks_[worker.disk];
  for (const auto& count : done.files) own.counts[count->file] = *count;
  if (fit_) return;
  if (!done.fit.empty()) fit_ = done.fit;
  if (!done.first_fit.empty()) first_fit_ = done.first_fit;
  own.sampled.insert(done.sampled_files.begin(), done.sampled_files.end());
  rows_.add(done.lots, done.values);
  const auto is_sampled = [](const Disk& disk) {
    return disk.train_files > 0 && disk.sampled.size() == disk.train_files;
  };
  if (!fit_ && std::ranges::all_of(disks_, is_sampled) &&
      first_fit_.empty() == job_.trainer.init_from.empty())
    fit_ = settle_fit(job_, rows_, first_fit_);
}

std::optional<DataLayout> Inventory::layout() const {
  DataLayout all{.shares_evaluation = shares_evaluation()};
  for (const Disk& disk : disks_) {
    if (disk.counts.size() < disk.file_bytes.size()) return std::nullopt;
    RowCounts& rows = all.disks.emplace_back();
    for (const auto& [file, count] : disk.counts)
      (file < disk.train_files ? rows.train : rows.eval).add(unpack_count(count));
  }
  return all;
}

uint64_t Inventory::sample() const {
  uint64_t hash = 0;
  for (const Disk& disk : disks_) {
    for (const auto& [file, count] : disk.counts) {
      if (file < disk.train_files) hash = draw(hash, count.sample);
    }
  }
  return hash;
}

void Inventory::fill(const cluster::Member& worker, wire::StartT& task) const {
  for (const auto& [file, count] : disks_[worker.disk].counts)
    task.files.push_back(std::make_unique<wire::FileCountT>(count));
  for (const Disk& disk : disks_) {
    std::array<uint64_t, 2> rows{};
    for (const auto& [file, count] : disk.counts)
      rows[file < disk.train_files ? 0 : 1] += count.rows;
    task.disk_rows.insert(task.disk_rows.end(), rows.begin(), rows.end());
  }
  task.disk = static_cast<uint32_t>(worker.disk);
  task.shares_evaluation = shares_evaluation();
}

}  // namespace flotilla::roles
