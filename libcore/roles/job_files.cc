#include "roles/job_files.h"

namespace flotilla::roles {

JobFiles::JobFiles(const data::DataOptions& options)
    : all(data::find_files(options.train, "data.train")), train_files(all.size()) {
  if (options.train.empty()) {
    throw InputError(
        "data.train is not set; name the data in the job, or add --set data.train=PATH");
  }
  const std::vector<data::DataFile> eval = data::find_files(options.eval, "data.eval");
  all.insert(all.end(), eval.begin(), eval.end());
}

data::Dataset JobFiles::training() const {
  return data::Dataset({all.begin(), all.begin() + static_cast<ptrdiff_t>(train_files)});
}

data::Dataset JobFiles::evaluation() const {
  return data::Dataset({all.begin() + static_cast<ptrdiff_t>(train_files), all.end()});
}

}  // namespace flotilla::roles
