#include "base/log.h"
#include "base/text.h"
#include "roles/commands.h"
#include "roles/job_files.h"
#include "train/tally.h"

namespace flotilla::roles {
namespace {

// label=1  age=3.6889  city='Oslo'#52f1c0e4b7a9d316
std::string describe_row(const data::DataOptions& options, const data::Reader& reader,
                         const data::Examples& row) {
  std::string line = fmt::format("{}={}", options.label.column, row.labels[0]);
  for (size_t i = 0; i < options.dense.size(); ++i) {
    line += fmt::format("  {}={:.6g}", options.dense[i], row.dense[i]);
  }
  for (size_t i = 0; i < options.sparse.size(); ++i) {
    line += fmt::format("  {}=", options.sparse[i]);
    line += row.present[i] == 0
                ? "(missing)"
                : fmt::format("{}#{:016x}", quote(reader.sparse_text(i)), row.ids[i]);
  }
  return printable(line) + "\n";
}

}  // namespace

void preview(const JobArguments& arguments, uint64_t rows) {
  Job job = Job::load(arguments);
  job.data.eval.clear();
  // The rows are not counted here, so a fraction of them is no limit.
  const uint64_t limit = job.data.max_bad_fraction > 0 ? UINT64_MAX : job.data.bad_row_limit(0);
  uint64_t bad_rows = 0;
  data::Examples row(job.data);
  for (const data::DataFile& file : JobFiles(job.data).all) {
    if (rows == 0) return;
    const auto reader = data::open_reader(file.path, job.data, data::Labels::kRequired);
    while (rows > 0 && reader->next()) {
      try {
        row.size = 0;
        reader->parse(row);
        print(describe_row(job.data, *reader, row));
        --rows;
      } catch (const data::BadRow& bad) {
        train::check_bad_rows(++bad_rows, limit, bad.what());
        log::warning("skipped {}", bad.what());
      }
    }
  }
}

}  // namespace flotilla::roles
