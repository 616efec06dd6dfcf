#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/fit.h"
#include "roles/job/plan.h"
#include "schemas/control_generated.h"

namespace flotilla::roles {

// The data files of a job on this host, with the training files first. They are sampled if the job
// needs a fit, and then counted unless it streams.
class JobFiles {
 public:
  // Finds them. The job and the pulse must outlive it. Of dated data they are those of one pass, by
  // default the first, and are evaluated too.
  JobFiles(const Job& job, Pulse& pulse, const std::string& pass = "");
  // Sets the fields that are of files.
  void describe(wire::ReadyT& ready) const;

  void sample(size_t file, data::Sample& into) const;
  // As `data::fit_text` writes it.
  void adopt(const std::string& fit);
  void count(size_t file);
  // Of a training file, if any table keeps its keys.
  void write_keys(size_t file, const Path& folder, const Storage& storage) const;
  // Sampling and adopting, or counting too, for a process that works alone.
  void fit_alone();
  void count_all();

  // Neither may outlive this.
  data::Dataset training() const;
  data::Dataset evaluation() const;
  RowCounts rows() const;
  const data::Recipe& training_recipe() const { return *training_; }

  const data::Patience patience;
  std::vector<data::DataFile> all;
  size_t train_files = 0;

 private:
  void make_recipes(const data::DataOptions& options);

  const Job& job_;
  std::shared_ptr<const data::Recipe> unfitted_;
  std::shared_ptr<const data::Recipe> training_;
  std::shared_ptr<const data::Recipe> evaluation_;
};

// The job's fit, from a sample and the fit of `trainer.init_from`, which may be empty.
std::string settle_fit(const Job& job, data::Sample& sample, const std::string& first_fit);

wire::FileCountT pack_count(uint32_t file, const data::Extent& extent);
data::Extent unpack_count(const wire::FileCountT& count);

}  // namespace flotilla::roles
