#include "train/pace.h"

#include <thread>

namespace flotilla::train {

bool Pace::admits_next(Feeder& feeder) const {
  if (!is_bound_) return feeder.admits_next();
  // In geo it is the start of a window that counts, even for a lane that resumes within it.
  const auto window = static_cast<uint64_t>(std::max<int64_t>(1, work_.exchange.geo_steps));
  const uint64_t last =
      work_.client->progress().slowest + static_cast<uint64_t>(*work_.exchange.max_staleness);
  return feeder.admits_next((last / window + 1) * window);
}

bool Pace::await(Feeder& feeder) {
  using std::chrono::microseconds;
  for (microseconds pause{100}; is_bound_ && feeder.admits_next();
       pause = std::min(2 * pause, microseconds(20'000))) {
    if (admits_next(feeder)) return true;
    const Pulse::Wait wait(work_.pulse, Pulse::kSomePeer);
    std::this_thread::sleep_for(pause);
    const uint64_t batches = work_.client->progress().batches;
    work_.client->poll(ticket_);
    work_.client->wait(ticket_);
    if (work_.client->progress().batches > batches) work_.pulse.beat();
  }
  return false;
}

}  // namespace flotilla::train
