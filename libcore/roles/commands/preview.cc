#include "base/log.h"
#include "roles/commands/commands.h"
#include "roles/run/job_files.h"
#include "train/tally.h"

namespace flotilla::roles {

void preview(const JobArguments& arguments, uint64_t rows) {
  Job job = Job::load(arguments);
  job.data.eval.clear();
  // The rows are not counted here, so a fraction of them is no limit.
  const uint64_t limit = job.data.max_bad_fraction > 0 ? UINT64_MAX : job.data.bad_row_limit(0);
  uint64_t bad_rows = 0;
  Pulse pulse;
  JobFiles files(job, pulse);
  files.fit_alone();
  for (size_t file = 0; file < files.train_files && rows > 0; ++file) {
    data::Reader reader(files.training_recipe(), files.all[file], file, files.patience);
    while (rows > 0 && reader.next()) {
      try {
        print(reader.describe() + "\n");
        --rows;
      } catch (const data::BadRow& bad) {
        train::check_bad_rows(++bad_rows, limit, bad.what());
        log::warning("skipped {}", bad.what());
      }
    }
  }
}

}  // namespace flotilla::roles
