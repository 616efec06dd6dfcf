#include "roles/node/output_route.h"

#include "roles/node/remote_storage.h"

namespace flotilla::roles {
namespace {

bool can_write(const OutputPaths& paths, const std::string& mark) try {
  if (!paths.has_mark(mark)) return false;
  paths.probe();
  return true;
} catch (const InputError&) {
  return false;
} catch (const Error&) {
  return true;  // A full disk is as full for the scheduler.
}

}  // namespace

void OutputRoute::choose(Scheduler scheduler, const std::string& own_pattern, const Job& job) {
  Way way{{scheduler.folder}, local_storage()};
  const auto is_cut = std::make_shared<std::atomic<bool>>(false);
  if (!can_write(way, scheduler.mark)) {
    if (!own_pattern.empty()) way.folder = OutputPaths::choose(own_pattern, job).folder;
    if (!can_write(way, scheduler.mark)) {
      way = {{scheduler.folder}, nullptr, false};
      way.storage = make_remote_storage({std::move(scheduler), job.cluster, is_cut});
    }
  }
  const std::lock_guard lock(mutex_);
  way_ = std::move(way);
  is_cut_ = is_cut;
}

void OutputRoute::cut() {
  const std::lock_guard lock(mutex_);
  if (is_cut_) *is_cut_ = true;
}

OutputRoute::Way OutputRoute::way() const {
  const std::lock_guard lock(mutex_);
  return way_;
}

}  // namespace flotilla::roles
