// From a file of text to shuffled batches of numbers and hashed ids, on one thread.
#include "data/lane_stream.h"
#include "parts.h"
#include "roles/run/job_files.h"
#include "timing.h"

namespace flotilla::bench {
namespace {

// It includes the pass that counts the rows.
double rows_per_second(const roles::Job& job) {
  size_t rows = 0;
  const double seconds = seconds_of([&] {
    Pulse pulse;
    roles::JobFiles files(job, pulse);
    files.count_all();
    const roles::Plan plan(job, 1, {{files.rows()}});
    const data::Dataset dataset = files.training();
    const auto lanes =
        data::open_lanes(dataset, plan.training(), std::array<size_t, 1>{0}, true, files.patience);
    data::Examples batch(dataset.recipe());
    const data::LaneStream::OnBadRow refuse = [](const data::BadRow& bad) { throw bad; };
    for (uint64_t step = 0; step < plan.training().steps_per_epoch(); ++step) {
      batch.size = 0;
      lanes[0]->read(step, refuse, batch);
      rows += batch.size;
    }
  });
  return rows / seconds;
}

}  // namespace

// The best of three, as for the peer.
Figures text(const std::string& job_file, const std::string& log) {
  const roles::Job job = roles::Job::load({{job_file}, {"data.train=" + log}});
  return {{"rows_per_second",
           std::max({rows_per_second(job), rows_per_second(job), rows_per_second(job)})}};
}

}  // namespace flotilla::bench
