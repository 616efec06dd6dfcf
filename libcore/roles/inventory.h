#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cluster/membership.h"
#include "roles/plan.h"
#include "roles/summary.h"

namespace flotilla::roles {

// The scheduler's knowledge of the data, all of which comes from workers.
class Inventory {
 public:
  explicit Inventory(const cluster::Member& first_worker);

  // Throws InputError unless the worker sees the same files.
  void check(const cluster::Member& worker) const;
  DataSize training_data() const;
  DataSize evaluation_data() const;

  // Shares out the files that have yet to be counted.
  void share_out(std::vector<wire::CountT>& tasks) const;
  void take(const wire::DoneT& done);
  // Unset until all have been counted.
  std::optional<RowCounts> rows() const;
  // Of the training files, once they have been counted.
  uint64_t sample() const;
  void fill(wire::StartT& task) const;

 private:
  const std::string first_sight_;
  const std::vector<uint64_t> file_bytes_;
  const size_t train_files_;
  const uint64_t first_sample_;
  std::map<uint32_t, wire::FileCountT> counts_;
};

}  // namespace flotilla::roles
