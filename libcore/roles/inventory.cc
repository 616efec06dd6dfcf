#include "roles/inventory.h"

#include <algorithm>

namespace flotilla::roles {
namespace {

std::string describe_files(const cluster::Member& worker) {
  return fmt::format("{} sees {}", worker.describe(),
                     DataSize::of(worker.ready.file_bytes).describe());
}

}  // namespace

Inventory::Inventory(const cluster::Member& first_worker)
    : first_sight_(describe_files(first_worker)),
      file_bytes_(first_worker.ready.file_bytes),
      train_files_(first_worker.ready.train_files),
      first_sample_(first_worker.ready.sample) {}

void Inventory::check(const cluster::Member& worker) const {
  const bool has_sizes =
      worker.ready.file_bytes == file_bytes_ && worker.ready.train_files == train_files_;
  if (has_sizes && worker.ready.sample == first_sample_) return;
  throw InputError("the workers' data differ: {}, and {}{}; give every worker the same files",
                   first_sight_, describe_files(worker), has_sizes ? " with other contents" : "");
}

DataSize Inventory::training_data() const {
  return DataSize::of(std::span(file_bytes_).first(train_files_));
}

DataSize Inventory::evaluation_data() const {
  return DataSize::of(std::span(file_bytes_).subspan(train_files_));
}

// Each file goes to the worker that has the fewest bytes so far.
void Inventory::share_out(std::vector<wire::CountT>& tasks) const {
  std::vector<uint64_t> loads(tasks.size());
  for (uint32_t file = 0; file < file_bytes_.size() && !tasks.empty(); ++file) {
    if (counts_.contains(file)) continue;
    const auto least = std::ranges::min_element(loads);
    *least += file_bytes_[file];
    tasks[static_cast<size_t>(least - loads.begin())].files.push_back(file);
  }
}

void Inventory::take(const wire::DoneT& done) {
  for (const auto& count : done.files) counts_[count->file] = *count;
}

std::optional<RowCounts> Inventory::rows() const {
  if (counts_.size() < file_bytes_.size()) return std::nullopt;
  RowCounts rows;
  for (const auto& [file, count] : counts_)
    (file < train_files_ ? rows.train : rows.eval) += count.rows;
  return rows;
}

uint64_t Inventory::sample() const {
  uint64_t hash = 0;
  for (const auto& [file, count] : counts_) {
    if (file < train_files_) hash = draw(hash, count.sample);
  }
  return hash;
}

void Inventory::fill(wire::StartT& task) const {
  for (const auto& [file, count] : counts_)
    task.files.push_back(std::make_unique<wire::FileCountT>(count));
}

}  // namespace flotilla::roles
