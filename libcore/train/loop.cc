#include "train/loop.h"

#include <algorithm>

#include "train/crew.h"

namespace flotilla::train {
namespace {

// Stops the transfers if `action` throws, while the memory that they are using still stands.
template <class Action>
void abort_on_error(const Workplace& work, bool trains, const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    work.on_fault(error);
    if (work.client != nullptr) work.client->abort(std::current_exception());
    if (work.reducer != nullptr && trains) work.reducer->abort();
    throw;
  }
}

Metrics run_crews(const Workplace& work, const Pass& pass, std::optional<uint64_t> evaluates_at) {
  const bool lockstep = work.synchronous && !evaluates_at;
  const size_t threads = work.device.is_host() ? std::min(work.threads, work.own_lanes.size()) : 1;
  std::vector<Crew::Options> plans(lockstep ? 1 : threads,
                                   {{}, lockstep ? threads : 1, lockstep, evaluates_at});
  for (size_t i = 0; i < work.own_lanes.size(); ++i) {
    plans[i % plans.size()].lanes.push_back(work.own_lanes.first + i);
  }
  std::deque<Crew> crews;
  for (const Crew::Options& plan : plans) crews.emplace_back(work, pass, plan);
  Team(crews.size(), "compute").run([&](size_t crew) {
    abort_on_error(work, !evaluates_at, [&] { crews[crew].run(); });
  });
  Metrics metrics(work.graph.signature().loss, work.lanes);
  for (Crew& crew : crews) metrics.merge(crew.metrics().pack());
  return metrics;
}

}  // namespace

void train(const Workplace& workplace, const Pass& pass) {
  run_crews(workplace, pass, std::nullopt);
  if (workplace.client == nullptr) return;

  // A pull of nothing, for the step after the last, commits the last.
  ps::KeyPlan none(workplace.layout, workplace.client->shards());
  none.build(0, nullptr, nullptr);
  Buffer<float> rows(none.row_floats());
  ps::Client::Ticket ticket;
  abort_on_error(workplace, true, [&] {
    workplace.client->pull(ticket, none, {.step = pass.steps, .rows = rows.data()});
    workplace.client->wait(ticket);
  });
}

Metrics evaluate(const Workplace& workplace, const Pass& pass, uint64_t trained_steps) {
  return run_crews(workplace, pass, trained_steps);
}

}  // namespace flotilla::train
