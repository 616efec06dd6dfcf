#include "train/crew.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "table/sum_order.h"

namespace flotilla::train {
namespace {

// One member's share of a run, in whole cache lines.
Run share(Run run, size_t member, size_t members) {
  const auto start = [&](size_t m) { return run.size / 16 * m / members * 16; };
  return {run.offset + start(member), start(member + 1) - start(member)};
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
      pulled_runs_(layout_.dense_runs(Home::kShards)),
      copies_(device_.make_queue()),
      team_(options.threads, "compute"),
      rounds_(trains() && work.exchange.is_geo()
                  ? 1
                  : rounds_under_way(layout_, device_.is_host(), options.lockstep)),
      exchange_(std::move(exchange)),
      pace_(work, trains() && work.exchange.max_staleness),
      norms_(work),
      veto_(device_, 1, "a flag"),
      reduced_([this](const backend::Device& queue, size_t bucket) { on_reduced(queue, bucket); }),
      metrics_(work.graph.signature(), work.evaluation) {
  const bool fuses = options.lockstep && !device_.is_host();
  const size_t tasks = options.lockstep && !fuses ? options.lanes.size() : 1;
  const size_t capacity = std::clamp<uint64_t>(
      pass.order.rows(), 1, pass.order.batch_size() * (fuses ? options.lanes.size() : 1));
  for (Round& round : rounds_) {
    for (size_t i = 0; i < tasks; ++i) round.tasks.emplace_back(work, capacity, trains());
    if (!pulled_runs_.empty())
      round.weights.reserve(device_, layout_.dense_size, "the dense weights");
    round.veto.reserve(device_, 1, "a flag", backend::Side::kHost);
    for (Recordings& each : round.recordings) {
      each.passes.resize(1 + (reduces() ? work.reducer->buckets().size() : 0));
      each.early_updates.resize(each.passes.size() - 1);
    }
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
    executors_.emplace_back(work.graph, device_);
    if (trains()) inspectors_.emplace_back(work, pass, executors_.back(), options.number + member);
    if (!device_.is_host()) {
      feeder.readers = std::max<size_t>(2, work.threads) - 1;
      executors_.back().reserve(capacity);
    }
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
  const size_t ahead = rounds_.size() > 1 ? 1 : 0;
  for (;; ++done_) {
    while (loaded_ <= done_ + ahead && load(round(loaded_))) ++loaded_;
    if (done_ == loaded_) break;
    Round& open = round(done_);
    if (options_.lockstep && !gate_->admits(open.tasks[0].batch().step)) break;
    if (options_.lockstep) pull(open);
    receive(open);
    compute(open);
    // While a GPU computes, the next round's rows can be on their way to it.
    if (!device_.is_host() && !options_.lockstep && done_ + 1 < loaded_) receive(round(done_ + 1));
    push(open);
    commit(open);
  }
  for (size_t number = loaded_; number < done_ + rounds_.size(); ++number) retire(round(number));
}

data::Account Crew::account_of(const Round& round) {
  data::Account account;
  for (const Task& task : round.tasks) account += task.batch().account;
  return account;
}

Crew::Recordings& Crew::recordings(Round& round) const {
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
    round.gradients.push_back({batch->lane, batch->lanes, round.tasks[i].d_weights.device()});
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
  for (const Task& task : round.tasks) {
    const Batch& batch = task.batch();
    const bool wants_dense = round.wants_weights && &task == &round.tasks[0];
    exchange_->pull(round.ticket, batch,
                    {options_.evaluates_at.value_or(batch.step), trains(), task.rows.host(),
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

void Crew::compute(Round& round) {
  const Profiler::Span span = timed(Profiler::kCompute);
  device_.follow(round.ready);
  if (trains() && work_.replica != nullptr && work_.replica->has_shadow()) {
    work_.replica->prepare(device_, full_step_, work_.horizon);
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
  team_.run([&](size_t member) {
    for (size_t i = member; i < round.tasks.size(); i += team_.size()) {
      compute(round, round.tasks[i], member);
      work_.pulse.beat();
    }
  });
}

// The backward pass stops wherever it completes a bucket, so that the allreduce can start.
void Crew::compute(Round& round, Task& task, size_t member) {
  graph::Executor& executor = executors_[member];
  const float* weights =
      round.shared_weights != nullptr ? round.shared_weights : round.weights.device();
  if (pulled_runs_.empty() && work_.replica != nullptr) weights = work_.replica->weights();
  const graph::Feed feed = task.feed(weights);
  if (trains()) inspectors_[member].begin(task, feed);
  const bool replays = !trains() || !inspectors_[member].watches_ops();
  const std::vector<graph::Graph::Node>& nodes = work_.graph.nodes();
  std::vector<backend::Recording>& passes = recordings(round).passes;
  size_t node = trains() ? nodes.size() - 1 : 0;
  for (size_t part = 0; part < passes.size(); ++part) {
    const bool is_last = work_.reducer == nullptr || part + 1 == passes.size();
    const size_t first = node;
    while (node > 0 && (is_last || nodes[node].dense_end > work_.reducer->buckets()[part].offset))
      --node;
    const auto work = [&] {
      if (part == 0) {
        begin_pass(task);
        trains() ? executor.begin(feed) : executor.predict(feed, task.outputs.device());
      }
      for (size_t n = first; n > node; --n) executor.backward(feed, n);
    };
    if (part == 0 || first > node)
      replays ? task.replay(device_, passes[part], std::cref(work)) : work();
    if (!is_last) work_.reducer->completed(part, device_);
  }
  if (trains()) inspectors_[member].end(task, feed);
}

void Crew::begin_pass(const Task& task) {
  if (const backend::GpuTables* tables = work_.gpu_tables()) {
    tables->read(device_, task.lookups(), task.rows.device());
  }
  if (trains()) device_.zero({task.d_rows.device(), 1, task.row_floats()});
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
      exchange_->push(
          round.ticket, batch,
          {batch.step, batch.lane, batch.account, task.d_rows.host(), task.d_weights.host(),
           i == first ? count * batch.lanes : 0, batch.lanes, task.stats, i == 0});
    }
  }
}

// Where others hold parameters too, nothing is applied until the whole step is known to be sound:
// here by the update, and in shards by the next pull. A lone GPU need not stop for that, since its
// own veto holds the update back.
void Crew::commit(Round& round) {
  const Profiler::Span span = timed(Profiler::kWait);
  Replica* replica = trains() ? work_.replica : nullptr;
  const backend::GpuTables* tables = work_.gpu_tables();
  const Task& first = round.tasks[0];
  const data::Account account = reduces() ? work_.reducer->finish() : account_of(round);
  const uint64_t examples = account.examples;
  if (replica != nullptr) {
    if (!reduces()) sum_dense(round.gradients, replica->runs());
    const auto check = [&] {
      for (const Run run : replica->runs()) {
        device_.check_finite({first.d_weights.device() + run.offset, run.size}, veto_.data());
      }
      if (tables != nullptr)
        device_.check_finite({first.d_rows.device(), first.row_floats()}, veto_.data());
    };
    first.replay(device_, recordings(round).check, std::cref(check));
  }
  report(round);
  if (options_.lockstep && (work_.client != nullptr || reduces())) confirm(round);
  const bool is_early = reduces() && replica->has_shadow() && examples == full_step_;
  if (replica != nullptr && !is_early) replica->prepare(device_, examples, work_.horizon);
  if (options_.lockstep || replica != nullptr) norms_.settle(first, round.ticket);
  if (replica == nullptr) return;
  stats_.clear();
  for (const Task& task : round.tasks) data::add_words(task.stats, stats_);
  if (reduces() && !stats_.empty()) work_.reducer->sum_words(stats_);
  replica->record(options_.lockstep ? std::nullopt : std::optional(first.batch().lane), account,
                  stats_);
  if (examples == 0) return;
  if (!is_early) update_replica(round);
  replica->commit(is_early);
  device_.set(round.done);
}

void Crew::update_replica(Round& round) {
  const Replica& replica = *work_.replica;
  const Task& first = round.tasks[0];
  const auto update = [&] {
    team_.run([&](size_t member) {
      for (const Run run : replica.runs())
        replica.update(device_, share(run, member, team_.size()), first.d_weights.device(),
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
  work_.tally.update([&](wire::ProgressT& progress) {
    if (!trains()) return;
    for (const Task& task : round.tasks) {
      progress.batches += task.batch().lanes;
      progress.examples += task.batch().examples.size;
      progress.loss += *task.loss.host();
      progress.ended_lanes += task.batch().endings;
      progress.last_step = std::max(progress.last_step, task.batch().last_step);
    }
    if (work_.gpu_tables() != nullptr) progress.table_rows = work_.gpu_tables()->row_count();
  });
  for (size_t i = 0; i < round.tasks.size(); ++i) {
    const Task& task = round.tasks[i];
    const data::Examples& examples = task.batch().examples;
    if (!trains())
      metrics_.add(examples,
                   {task.outputs.host(), examples.size, work_.graph.signature().outputs()});
    feeders_[i % feeders_.size()].give_back(round.tasks[i].unload());
  }
}

}  // namespace flotilla::train
