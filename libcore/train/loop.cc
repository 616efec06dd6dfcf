#include "train/loop.h"

#include <algorithm>

#include "train/dumper.h"
#include "train/geo.h"
#include "train/lane_state.h"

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
  if (trains_ && work.exchange.shares_weights())
    courier_ = std::make_unique<Courier>(work, pass, plans.size());
  for (Crew::Options& plan : plans) {
    plan.number = crews_.size();
    crews_.emplace_back(work, pass, plan, make_exchange(plan.number));
  }
}

std::unique_ptr<Exchange> Loop::make_exchange(size_t crew) {
  if (courier_) return courier_->make_exchange(crew);
  if (trains_ && work_.exchange.is_geo()) return std::make_unique<Geo>(work_, pass_);
  return std::make_unique<Exchange>(work_);
}

// Stops the transfers if `action` throws, while the memory that they are using still stands.
template <class Action>
void Loop::abort_on_error(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    work_.on_fault(error);
    if (courier_) courier_->abort(std::current_exception());
    for (ps::Client* client : {work_.client, work_.puller}) {
      if (client != nullptr) client->abort(std::current_exception());
    }
    if (work_.reducer != nullptr && trains_) work_.reducer->abort();
    if (work_.stages != nullptr) work_.stages->abort();
    if (work_.accelerators != nullptr) work_.accelerators->mesh.abort();
    throw;
  }
}

void Loop::run() {
  if (courier_) abort_on_error([&] { courier_->open(); });
  Team(crews_.size() + (courier_ ? courier_->threads() : 0), "compute").run([&](size_t member) {
    abort_on_error([&] {
      if (member >= crews_.size()) return courier_->serve(member - crews_.size());
      crews_[member].run();
      if (courier_) courier_->dismiss_crew();
    });
  });
  if (!trains_) return;
  if (work_.client != nullptr && work_.synchronous) commit_last_step();
  for (Crew& crew : crews_) crew.count(work_.counters);
  if (work_.dumper != nullptr) work_.dumper->flush();
  if (work_.profiler != nullptr) work_.profiler->flush();
}

void Loop::rest() {
  if (work_.lane_state != nullptr) abort_on_error([&] { work_.lane_state->rest(work_); });
}

// A pull of nothing, for the step after the last, commits the last.
void Loop::commit_last_step() {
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
  Metrics metrics(work_.graph.signature(), work_.evaluation);
  for (Crew& crew : crews_) metrics.merge(crew.metrics().pack());
  return metrics;
}

}  // namespace flotilla::train
