#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/membership.h"
#include "data/fit.h"
#include "roles/job/plan.h"
#include "roles/run/summary.h"

namespace flotilla::roles {

// The scheduler's knowledge of the data, all of which comes from workers. A disk is one set of
// files. There is one, unless data is local.
class Inventory {
 public:
  using Members = std::vector<cluster::Member*>;

  // `fit` is that of a checkpoint, or empty.
  Inventory(const Job& job, const Members& first_workers, const std::string& fit);

  // Dated data has no files but those of the open pass. Throws InputError unless all see the same.
  void open(const Members& workers);
  void close() { disks_.assign(1, {}); }

  size_t disks() const { return disks_.size(); }
  // Throws InputError unless the worker sees the files of a disk.
  size_t disk_of(const cluster::Member& worker) const;
  // "a worker with the 3 files that ...", or nothing if each disk has one.
  std::string missing(const Members& workers) const;
  DataSize training_data() const;
  DataSize evaluation_data() const;
  // A hash of all disks' files.
  uint64_t identity() const;

  // The tasks, by rank, that sample what has yet to be sampled. None once there is a fit.
  std::vector<wire::SampleT> sampling(const Members& ranks) const;
  // Empty if the job needs none. Unset until all files have been sampled.
  const std::optional<std::string>& fit() const { return fit_; }
  // Shares out the files that have yet to be counted.
  void share_out(const Members& ranks, std::vector<wire::CountT>& tasks) const;
  void take(const cluster::Member& worker, const wire::DoneT& done);

  // Unset until all have been counted.
  std::optional<DataLayout> layout() const;
  // Of the training files, once they have been counted.
  uint64_t sample() const;
  void fill(const cluster::Member& worker, wire::StartT& task) const;

 private:
  struct Disk {
    std::string first_sight;
    std::vector<uint64_t> file_bytes;
    size_t train_files = 0;
    uint64_t sample = 0;
    uint64_t evaluation_sample = 0;
    std::set<uint32_t> sampled;
    std::map<uint32_t, wire::FileCountT> counts;
  };

  template <class Task, class IsWanted>
  void deal(const Members& ranks, std::vector<Task>& tasks, const IsWanted& is_wanted) const;
  bool shares_evaluation() const;

  const Job& job_;
  std::vector<Disk> disks_;  // In an order that follows from their files.
  data::Sample rows_;
  std::string first_fit_;
  std::optional<std::string> fit_;
};

}  // namespace flotilla::roles
