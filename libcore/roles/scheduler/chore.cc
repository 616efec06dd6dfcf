#include "roles/scheduler/chore.h"

#include <thread>
#include <utility>

namespace flotilla::roles {

Chore::Chore(std::string what, std::function<void(Pulse&)> work) : what_(std::move(what)) {
  std::packaged_task task([work = std::move(work), pulse = pulse_] {
    name_thread("chore");
    work(*pulse);
  });
  result_ = task.get_future();
  std::thread(std::move(task)).detach();
}

std::optional<std::string> Chore::outcome(double patience) {
  if (result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    try {
      result_.get();
      return "";
    } catch (const std::exception& error) {
      return error.what();
    }
  }
  const double now = monotonic_seconds();
  if (std::exchange(beats_, pulse_->beats()) != pulse_->beats()) advanced_at_ = now;
  if (now - advanced_at_ <= patience) return std::nullopt;
  return fmt::format("the scheduler is stuck: {} has made no progress for {} s", what_, patience);
}

}  // namespace flotilla::roles
