#include "train/crew.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "table/sum_order.h"
#include "train/lane_state.h"

namespace flotilla::train {
namespace {

// One member's share of a run, in whole cache lines.
Run share(Run run, size_t member, size_t members) {
  const auto start = [&](size_t m) { return run.size / 16 * m / members * 16; };
  return {run.offset + start(member), start(member + 1) - start(member)};
}

void add_progress(const wire::ProgressT& part, wire::ProgressT& sum) {
  sum.batches += part.batches;
  sum.examples += part.examples;
  sum.loss += part.loss;
  sum.ended_lanes += part.ended_lanes;
  sum.last_step = std::max(sum.last_step, part.last_step);
}

// A GPU in lockstep makes one task of all its lanes.
Computer::Options computing(const Workplace& work, const Pass& pass, const Crew::Options& options) {
  const size_t lanes = options.lockstep ? options.lanes.size() : 1;
  const size_t fused = work.device.is_host() ? 1 : lanes;
  return {!options.evaluates_at, options.number, lanes / fused, fused,
          std::clamp<uint64_t>(pass.order.rows(), 1, pass.order.batch_size() * fused)};
}

}  // namespace

size_t Crew::rounds_under_way(const Layout& layout, bool on_host, bool lockstep) {
  constexpr size_t kMostDenseFloats = size_t{1} << 27;
  return on_host && (lockstep || layout.dense_size > kMostDenseFloats) ? 1 : 3;
}

Crew::Crew(const Workplace& work, const Pass& pass, const Options& options,
           std::unique_ptr<Exchange> exchange)
    : work_(work),
      layout_(work.layout),
      device_(work.device),
      options_(options),
      gate_(pass.gate),
      full_step_(work.lanes * pass.order.batch_size()),
      batch_rows_(static_cast<float>(pass.order.batch_size()) /
                  static_cast<float>(work.step.batches())),
      scaling_(trains() ? work.step.loss_scaling() : std::nullopt),
      lane_state_(trains() ? work.lane_state : nullptr),
      pulled_runs_(layout_.dense_runs(Home::kShards)),
      copies_(device_.make_queue()),
      team_(options.threads, "compute"),
      computer_(work, pass, team_, computing(work, pass, options)),
      rounds_(parks() ? 2 + static_cast<size_t>(work.step.most_away)
              : trains() && work.exchange.is_geo()
                  ? 1
                  : rounds_under_way(layout_, device_.is_host(), options.lockstep)),
      exchange_(std::move(exchange)),
      pace_(work, trains() && work.exchange.max_staleness),
      norms_(work),
      veto_(device_, 1, "a flag"),
      reduced_([this](const backend::Device& queue, size_t bucket) { on_reduced(queue, bucket); }),
      metrics_(work.graph.signature(), work.evaluation) {
  const bool fuses = options.lockstep && !device_.is_host();
  const size_t tasks = computing(work, pass, options).tasks;
  const size_t capacity = computing(work, pass, options).capacity;
  for (Round& round : rounds_) {
    for (size_t i = 0; i < tasks; ++i) round.tasks.emplace_back(work, capacity, trains());
    if (!pulled_runs_.empty() && work.accelerators == nullptr)
      round.weights.reserve(device_, layout_.dense_size, "the dense weights");
    round.veto.reserve(device_, 1, "a flag", backend::Side::kHost);
    for (Recordings& each : round.recordings)
      each.early_updates.resize(reduces() ? work.reducer->buckets().size() : 0);
  }
  for (size_t member = 0; member < options.threads; ++member) {
    Feeder::Options feeder{.fuses = fuses, .capacity = capacity, .held = rounds_.size()};
    for (size_t i = member; i < options.lanes.size(); i += options.threads) {
      feeder.lanes.push_back(options.lanes[i]);
    }
    if (tasks > 1) feeder.held = feeder.lanes.size();
    if (trains() && work.exchange.is_geo()) {
      feeder.window = static_cast<uint64_t>(work.exchange.geo_steps);
      feeder.held = std::min(feeder.window, pass.steps);
    }
    feeder.laggards_first = work.exchange.max_staleness.has_value();
    feeder.stops_when_dry = !trains() || !(options.lockstep || feeder.laggards_first);
    if (!device_.is_host()) feeder.readers = std::max<size_t>(2, work.threads) - 1;
    feeders_.emplace_back(work, pass, std::move(feeder));
  }
}

void Crew::run() {
  for (bool goes_on = true; goes_on;) {
    run_rounds();
    const Profiler::Span span = timed(Profiler::kWait);
    exchange_->rest();
    goes_on = pace_.await(feeders_[0]);
  }
}

void Crew::run_rounds() {
  const size_t ahead = rounds_.size() > 1 ? rounds_.size() - 2 : 0;
  for (;; ++done_) {
    while (loaded_ <= done_ + ahead && load(round(loaded_))) ++loaded_;
    if (done_ == loaded_) break;
    Round& open = round(done_);
    if (options_.lockstep && !gate_->admits(open.tasks[0].batch().step)) break;
    if (options_.lockstep) pull(open);
    if (parks()) send_ahead();
    receive(open);
    compute(open);
    // While a GPU computes, the next round's rows can be on their way to it.
    if (!device_.is_host() && !options_.lockstep && done_ + 1 < loaded_) receive(round(done_ + 1));
    push(open);
    commit(open);
  }
  for (size_t number = loaded_; number < done_ + rounds_.size(); ++number) retire(round(number));
  end_run();
}

data::Account Crew::account_of(const Round& round) {
  data::Account account;
  for (const Task& task : round.tasks) account += task.batch().account;
  return account;
}

Crew::Recordings& Crew::recordings(Round& round) const {
  if (lane_state_ != nullptr) return round.recordings[lane_state_->live_copy()];
  return round.recordings[work_.replica != nullptr ? work_.replica->live_copy() : 0];
}

// Fills the round with the next batches. False if there are none, or if this would begin one that
// may not begin.
bool Crew::load(Round& round) {
  retire(round);
  if (!options_.lockstep && !exchange_->holds_batches() && !pace_.admits_next(feeders_[0]))
    return false;
  round.gradients.clear();
  for (size_t i = 0; i < round.tasks.size(); ++i) {
    const Profiler::Span span = timed(Profiler::kRead);
    std::unique_ptr<Batch> batch = exchange_->take(feeders_[i % feeders_.size()]);
    if (!batch) return false;
    round.gradients.push_back({batch->lane, batch->lanes,
                               lane_state_ != nullptr ? lane_state_->gradient(batch->lane)
                                                      : round.tasks[i].d_weights.device()});
    round.tasks[i].load(std::move(batch), *copies_);
  }
  round.is_received = false;
  copies_->set(round.ready);
  if (!options_.lockstep) pull(round);
  return true;
}

void Crew::pull(Round& round) {
  if (work_.client == nullptr) return;
  const Profiler::Span span = timed(Profiler::kPull);
  for (Task& task : round.tasks) {
    const Batch& batch = task.batch();
    const bool wants_dense = round.wants_weights && &task == &round.tasks[0];
    task.pulled_step = options_.evaluates_at.value_or(batch.step);
    exchange_->pull(round.ticket, batch,
                    {task.pulled_step, trains(), task.rows.host(),
                     wants_dense ? round.weights.host() : nullptr, batch.lane});
  }
}

// Waits for the round's pulls, and sends what they brought on to the device.
void Crew::receive(Round& round) {
  if (work_.client == nullptr || std::exchange(round.is_received, true)) return;
  const Profiler::Span span = timed(Profiler::kPull);
  round.shared_weights = exchange_->receive(round.ticket);
  if (round.shared_weights != nullptr && !device_.is_host()) {
    const float* shared = std::exchange(round.shared_weights, nullptr);
    std::copy_n(shared, layout_.dense_size, round.weights.host());
  }
  for (const Task& task : round.tasks)
    task.rows.upload(*copies_, 0, task.batch().keys->row_floats());
  if (std::exchange(round.wants_weights, trains())) {
    for (const Run run : pulled_runs_) round.weights.upload(*copies_, run.offset, run.size);
  }
  copies_->set(round.ready);
}

void Crew::send_ahead() {
  for (; sent_ < std::min(loaded_, done_ + static_cast<size_t>(work_.step.most_away)); ++sent_) {
    receive(round(sent_));
    set_scale(round(sent_));
    computer_.send_ahead(round(sent_).tasks[0]);
  }
}

void Crew::compute(Round& round) {
  const Profiler::Span span = timed(Profiler::kCompute);
  device_.follow(round.ready);
  if (trains() && work_.replica != nullptr && work_.replica->has_shadow()) {
    work_.replica->prepare(device_, static_cast<double>(full_step_), work_.horizon,
                           work_.replica->ledger());
  }
  if (work_.replica != nullptr && !pulled_runs_.empty()) {
    for (const Run run : work_.replica->runs()) {
      device_.transfer(round.weights.device() + run.offset, work_.replica->weights() + run.offset,
                       run.size * sizeof(float));
    }
  }
  if (reduces()) {
    reducing_ = &round;
    work_.reducer->begin(round.gradients, account_of(round), reduced_);
  }
  const float* weights =
      round.shared_weights != nullptr ? round.shared_weights : round.weights.device();
  if (pulled_runs_.empty() && work_.replica != nullptr) weights = work_.replica->weights();
  if (!parks()) set_scale(round);
  computer_.run(round.tasks, weights, recordings(round).passes);
  for (const Task& task : round.tasks) task.overflow.download(device_, 0, 1);
}

// The loss is a sum, and the factor is meant for a batch's mean.
void Crew::set_scale(Round& round) const {
  if (!scaling_) return;
  const float factor = work_.replica != nullptr
                           ? static_cast<float>(work_.replica->ledger().loss_scale.now(*scaling_))
                           : work_.client->progress().loss_scale;
  for (Task& task : round.tasks) task.set_scale(factor / batch_rows_);
}

// In any lane that shares the replica's step.
bool Crew::has_overflowed(const Round& round) const {
  if (!scaling_ || work_.replica == nullptr) return false;
  device_.finish();
  uint64_t count = 0;
  for (const Task& task : round.tasks) count += *task.overflow.host();
  if (reduces()) work_.reducer->sum_words({&count, 1});
  return count > 0;
}

// An early update counts on a full step. `commit` works it out again if the step was short.
void Crew::on_reduced(const backend::Device& queue, size_t bucket) {
  if (!work_.replica->has_shadow()) return;
  const auto update = [&] {
    work_.replica->update(queue, work_.reducer->buckets()[bucket], reducing_->gradients[0].values,
                          nullptr);
  };
  queue.replay(recordings(*reducing_).early_updates[bucket], std::cref(update));
}

void Crew::sum_dense(std::span<backend::Term> terms, const std::vector<Run>& runs) {
  if (terms.size() == 1) return;
  team_.run([&](size_t member) {
    for (const Run run : runs) {
      const Run own = share(run, member, team_.size());
      for (size_t done = 0; done < own.size; done += table::kBlockFloats) {
        const auto block = [&](const backend::Term& term) {
          return Matrix{term.values + own.offset + done, 1,
                        std::min(table::kBlockFloats, own.size - done)};
        };
        table::sum_in_tree_order(terms, [&](const backend::Term& into, const backend::Term& from) {
          device_.add(block(from), block(into));
        });
      }
    }
  });
}

// Lanes that make a whole subtree of the sum send one dense gradient between them.
void Crew::push(Round& round) {
  if (work_.client == nullptr || !trains()) return;
  const Profiler::Span span = timed(Profiler::kPush);
  for (const Task& task : round.tasks) {
    task.d_rows.download(device_, 0, task.batch().keys->row_floats());
    for (const Run run : pulled_runs_) task.d_weights.download(device_, run.offset, run.size);
  }
  device_.finish();
  const size_t end = round.gradients.back().lane + 1;
  for (size_t first = 0, count = 0; first < round.tasks.size(); first += count) {
    count = table::subtree_size(round.gradients[first].lane, end, work_.lanes);
    sum_dense(std::span(round.gradients).subspan(first, count), pulled_runs_);
    for (size_t i = first; i < first + count; ++i) {
      const Task& task = round.tasks[i];
      const Batch& batch = task.batch();
      batch.add_counts(work_, task.d_rows.host());
      exchange_->push(round.ticket, batch,
                      {.step = batch.step,
                       .lane = batch.lane,
                       .account = batch.account,
                       .rows = task.d_rows.host(),
                       .dense = task.d_weights.host(),
                       .dense_lanes = i == first ? count * batch.lanes : 0,
                       .lanes = batch.lanes,
                       .stats = task.stats,
                       .wants_norms = i == 0,
                       .has_overflowed = scaling_ && *task.overflow.host() != 0});
    }
  }
}

// Where others hold parameters too, nothing is applied until the whole step is known to be sound:
// here by the update, and in shards by the next pull. A lone GPU need not stop for that, since its
// own veto holds the update back.
void Crew::commit(Round& round) {
  const Profiler::Span span = timed(Profiler::kWait);
  Replica* replica = trains() ? work_.replica : nullptr;
  const data::Account account = reduces() ? work_.reducer->finish() : account_of(round);
  const uint64_t examples = account.examples;
  const bool skips = has_overflowed(round);
  if (replica != nullptr && !skips) check_gradients(round);
  report(round);
  const bool is_shared =
      work_.client != nullptr || reduces() || lane_state_ != nullptr || work_.stages != nullptr;
  if (options_.lockstep && is_shared) confirm(round);
  if (lane_state_ != nullptr) lane_state_->stage(work_, team_, skips ? 0 : examples);
  if (skips) {
    round.ticket.norms.clear();
    return record(round, account, true);
  }
  const bool is_early = reduces() && replica->has_shadow() && examples == full_step_;
  if (replica != nullptr && !is_early)
    replica->prepare(device_, static_cast<double>(examples), work_.horizon, replica->ledger());
  if (options_.lockstep || replica != nullptr)
    norms_.settle(round.tasks[0], round.gradients[0].values, round.ticket);
  if (replica == nullptr) return;
  record(round, account, false);
  if (examples == 0) return;
  if (!is_early) update_replica(round);
  replica->commit(is_early);
  device_.set(round.done);
}

void Crew::check_gradients(Round& round) {
  const Task& first = round.tasks[0];
  if (!reduces() && lane_state_ == nullptr) sum_dense(round.gradients, work_.replica->runs());
  const auto check = [&] {
    for (size_t lane = 0; lane < (lane_state_ != nullptr ? options_.lanes.size() : 1); ++lane) {
      const float* gradient =
          lane > 0 ? lane_state_->gradient(options_.lanes[lane]) : round.gradients[0].values;
      for (const Run run : work_.replica->runs())
        device_.check_finite({gradient + run.offset, run.size}, veto_.data());
    }
    if (work_.gpu_tables() != nullptr)
      device_.check_finite({first.d_rows.device(), first.row_floats()}, veto_.data());
  };
  first.replay(device_, recordings(round).check, std::cref(check));
}

void Crew::record(const Round& round, const data::Account& account, bool skips) {
  stats_.clear();
  for (const Task& task : round.tasks) data::add_words(task.stats, stats_);
  if (reduces() && !stats_.empty()) work_.reducer->sum_words(stats_);
  // No stage goes on before all have found the step sound.
  if (uint64_t word = 0; work_.stages != nullptr) work_.stages->sum_words({&word, 1});
  work_.replica->record(
      options_.lockstep ? std::nullopt : std::optional(round.tasks[0].batch().lane), account,
      stats_);
  if (lane_state_ != nullptr) lane_state_->commit();
  if (scaling_ && account.examples > 0) work_.replica->advance_scale(*scaling_, skips);
}

void Crew::update_replica(Round& round) {
  const Replica& replica = *work_.replica;
  const Task& first = round.tasks[0];
  const auto update = [&] {
    team_.run([&](size_t member) {
      for (const Run run : replica.runs())
        replica.update(device_, share(run, member, team_.size()), round.gradients[0].values,
                       veto_.data());
    });
    if (replica.tables() == nullptr) return;
    replica.tables()->update(device_, first.lookups(), first.d_rows.device(), replica.updates(),
                             veto_.data());
  };
  first.replay(device_, recordings(round).update, std::cref(update));
}

void Crew::report(Round& round) {
  for (const Task& task : round.tasks) {
    task.loss.download(device_, 0, 1);
    if (trains()) continue;
    task.outputs.download(device_, 0,
                          task.batch().examples.size * work_.graph.signature().outputs());
  }
  device_.transfer(round.veto.data(), veto_.data(), sizeof(uint32_t));
  device_.set(round.done);
}

// Throws unless the round's losses and gradients were finite, here and in the shards.
void Crew::confirm(Round& round) {
  device_.wait(round.done);
  const uint64_t step = round.tasks[0].batch().step;
  for (const Task& task : round.tasks) {
    if (std::isfinite(*task.loss.host())) continue;
    options_.evaluates_at ? refuse_diverged("evaluation loss", *options_.evaluates_at - 1)
                          : refuse_diverged("loss", step);
  }
  const bool pushed_finite = work_.client == nullptr || work_.client->wait(round.ticket);
  if (!pushed_finite || *round.veto.data() != 0) refuse_diverged("gradient", step);
}

// Waits until the round is over, and counts it.
void Crew::retire(Round& round) {
  if (!round.tasks[0].is_loaded()) return;
  const Profiler::Span span = timed(Profiler::kWait);
  confirm(round);
  if (trains() && work_.counts_rows()) {
    for (const Task& task : round.tasks) {
      const Batch& batch = task.batch();
      add_progress({.batches = batch.lanes,
                    .examples = batch.examples.size,
                    .loss = *task.loss.host(),
                    .ended_lanes = batch.endings,
                    .last_step = batch.last_step},
                   unreported_);
    }
    // Lanes that have run dry take empty steps until the scheduler knows.
    if (++run_rounds_ == work_.step.run_steps || unreported_.ended_lanes > 0) end_run();
  }
  for (size_t i = 0; i < round.tasks.size(); ++i) {
    const Task& task = round.tasks[i];
    const data::Examples& examples = task.batch().examples;
    if (!trains() && work_.has_outputs())
      metrics_.add(examples,
                   {task.outputs.host(), examples.size, work_.graph.signature().outputs()});
    feeders_[i % feeders_.size()].give_back(round.tasks[i].unload());
  }
}

void Crew::end_run() {
  if (std::exchange(run_rounds_, 0) == 0) return;
  ++runs_;
  work_.tally.update([&](wire::ProgressT& progress) {
    add_progress(std::exchange(unreported_, {}), progress);
    if (work_.gpu_tables() != nullptr) progress.table_rows = work_.gpu_tables()->row_count();
  });
}

void Crew::count(Counters& counters) {
  computer_.count(counters);
  counters["runs"] += std::exchange(runs_, 0);
}

}  // namespace flotilla::train
