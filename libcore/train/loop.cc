#include "train/loop.h"

#include <algorithm>

namespace flotilla::train {

Loop::Loop(const Workplace& work, const Pass& pass, std::optional<uint64_t> evaluates_at)
    : work_(work), pass_(pass), trains_(!evaluates_at) {
  const bool lockstep = work.synchronous && trains_;
  const size_t threads = work.device.is_host() ? std::min(work.threads, work.own_lanes.size()) : 1;
  std::vector<Crew::Options> plans(lockstep ? 1 : threads,
                                   {{}, lockstep ? threads : 1, lockstep, evaluates_at});
  for (size_t i = 0; i < work.own_lanes.size(); ++i) {
    plans[i % plans.size()].lanes.push_back(work.own_lanes.first + i);
  }
  for (const Crew::Options& plan : plans) crews_.emplace_back(work, pass, plan);
}

// Stops the transfers if `action` throws, while the memory that they are using still stands.
template <class Action>
void Loop::abort_on_error(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    work_.on_fault(error);
    if (work_.client != nullptr) work_.client->abort(std::current_exception());
    if (work_.reducer != nullptr && trains_) work_.reducer->abort();
    throw;
  }
}

void Loop::run() {
  Team(crews_.size(), "compute").run([&](size_t crew) {
    abort_on_error([&] { crews_[crew].run(); });
  });
  if (work_.client == nullptr || !work_.synchronous || !trains_) return;

  // A pull of nothing, for the step after the last, commits the last.
  ps::KeyPlan none(work_.layout, work_.client->shards());
  none.build(0, nullptr, nullptr);
  Buffer<float> rows(none.row_floats());
  ps::Client::Ticket ticket;
  abort_on_error([&] {
    work_.client->pull(ticket, none, {pass_.from[0] + crews_[0].rounds_done(), true, rows.data()});
    work_.client->wait(ticket);
  });
}

Metrics Loop::metrics() {
  Metrics metrics(work_.graph.signature().loss, work_.lanes);
  for (Crew& crew : crews_) metrics.merge(crew.metrics().pack());
  return metrics;
}

}  // namespace flotilla::train
