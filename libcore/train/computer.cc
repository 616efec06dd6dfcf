#include "train/computer.h"

#include <algorithm>
#include <map>

#include "train/lane_state.h"
#include "train/lane_sum.h"
#include "train/profiler.h"

namespace flotilla::train {
namespace {

bool parts_lanes(const Workplace& work) {
  return work.training.keeps_lanes_apart() || work.lane_state != nullptr ||
         (work.step.batches() > 1 && (work.training.meetings() > 0 || !work.step.averages_merged));
}

}  // namespace

Computer::Computer(const Workplace& work, const Pass& pass, Team& team, const Options& options)
    : work_(work),
      schedule_(options.trains ? work.training : work.evaluating),
      team_(team),
      options_(options),
      slices_(work.step.batches()),
      parts_(parts_lanes(work) ? options.task_lanes : 1),
      slice_rows_(pass.order.batch_size() / slices_ * options.task_lanes / parts_) {
  while (work.accelerators != nullptr && dispatchers_.size() < team.size())
    dispatchers_.emplace_back(
        work, Dispatcher::Options{options.trains, options.first_thread + dispatchers_.size(),
                                  slice_rows_});
  if (work.accelerators != nullptr) return;
  if (work.stages == nullptr) find_stops();
  const size_t count = schedule_.meetings() > 0 ? options.tasks * parts_ : team.size();
  for (size_t number = 0; number < count; ++number) {
    const size_t berths = work.stages != nullptr ? add_belt() : 1;
    graph::Executor& executor = executors_.emplace_back(schedule_, work.device, berths);
    if (options.trains)
      inspectors_.emplace_back(work, pass, executor, options.first_thread + number % team.size());
    for (size_t berth = 0; berth < berths && !work.device.is_host(); ++berth) {
      executor.use(berth);
      executor.reserve(work.step.micro_rows(std::min(options.capacity, slice_rows_)));
    }
  }
}

void Computer::find_stops() {
  const std::vector<graph::Step>& steps = schedule_.steps();
  std::map<size_t, Stop> found{{steps.size(), {}}};
  for (size_t step = 0; step < steps.size(); ++step) {
    if (steps[step].meeting.size > 0) found[schedule_.end_of_wave(step)].meetings.push_back(step);
  }
  if (options_.trains && work_.reducer != nullptr) {
    for (const Run bucket : work_.reducer->buckets())
      ++found[schedule_.steps_to_settle(bucket.offset)].buckets;
  }
  Stop last;
  for (const auto& [end, own] : found)
    last = stops_.emplace_back(Stop{last.end_step, end, last.buckets + own.buckets, own.meetings});
}

void Computer::run(std::deque<Task>& tasks, const float* weights,
                   std::vector<backend::Recording>& recordings) {
  if (!dispatchers_.empty()) return dispatch(tasks);
  work_.stages != nullptr ? run_stage(tasks, weights) : run_legs(tasks, weights, recordings);
  if (++rounds_ % static_cast<uint64_t>(work_.step.scope_steps) != 0) return;
  for (graph::Executor& executor : executors_) executor.drop_scope();
  ++drops_;
}

void Computer::dispatch(std::deque<Task>& tasks) {
  team_.run([&](size_t member) {
    Dispatcher& own = dispatchers_[member];
    for (size_t next = member, task = member; task < tasks.size(); task += team_.size()) {
      for (; next < tasks.size() && own.has_room(); next += team_.size()) {
        if (!tasks[next].is_away) own.send(tasks[next]);
      }
      own.finish(tasks[task]);
      if (work_.profiler != nullptr && options_.trains)
        work_.profiler->count_batch(tasks[task].batch().examples.size);
    }
  });
}

void Computer::run_legs(std::deque<Task>& tasks, const float* weights,
                        std::vector<backend::Recording>& recordings) {
  const size_t strands = tasks.size() * parts_;
  recordings.resize(work_.device.is_host() ? 0 : slices_ * strands * stops_.size());
  for (Leg leg{0, 0, 0}; leg.slice < slices_;) {
    while (stops_[leg.end_stop++].meetings.empty() && leg.end_stop < stops_.size()) continue;
    team_.run([&](size_t member) {
      for (size_t strand = member; strand < strands; strand += team_.size()) {
        const size_t first = (leg.slice * strands + strand) * stops_.size();
        advance(tasks[strand / parts_], strand, leg, weights,
                std::span(recordings).subspan(std::min(first, recordings.size())));
        work_.pulse.beat();
      }
    });
    for (const size_t step : stops_[leg.end_stop - 1].meetings)
      meet(tasks, schedule_.steps()[step]);
    leg = leg.end_stop < stops_.size() ? Leg{leg.slice, leg.end_stop, leg.end_stop}
                                       : Leg{leg.slice + 1, 0, 0};
  }
}

graph::Piece Computer::piece_of(const Batch& batch, size_t part, size_t slice) const {
  const size_t start = part > 0 ? batch.lane_ends[part - 1] : 0;
  const size_t end = parts_ > 1 ? batch.lane_ends[part] : batch.examples.size;
  const size_t first = std::min(start + slice * slice_rows_, end);
  const size_t filled = (end - start + slice_rows_ - 1) / slice_rows_;
  return {.first = first,
          .count = std::min(slice_rows_, end - first),
          .adds_loss = slice > 0 || part > 0,
          .adds_gradient = slice > 0 || (part > 0 && work_.lane_state == nullptr),
          .gain = work_.step.averages_merged ? 1 : static_cast<float>(filled)};
}

void Computer::advance(Task& task, size_t strand, const Leg& leg, const float* weights,
                       std::span<backend::Recording> recordings) {
  const Batch& batch = task.batch();
  const size_t part = strand % parts_;
  const bool is_first = leg.slice == 0 && part == 0;
  const bool is_last = leg.slice + 1 == slices_ && part + 1 == parts_;
  graph::Executor& executor = executors_[executor_of(strand)];
  Inspector* inspector = options_.trains ? &inspectors_[executor_of(strand)] : nullptr;
  if (leg.first_stop == 0) {
    graph::Feed feed = task.feed(weights);
    if (const LaneState* state = options_.trains ? work_.lane_state : nullptr) {
      feed.weights = state->weights(work_, batch.lane + part);
      feed.d_weights = state->gradient(batch.lane + part);
    }
    executor.begin(feed, piece_of(batch, part, leg.slice));
    if (is_first) task.stats.assign(work_.watch.stat_width(), 0);
  }
  if (inspector != nullptr) inspector->resume(batch, leg.first_stop == 0);
  // Only in a full batch are several pieces always cut alike.
  const bool is_regular =
      slices_ * parts_ == 1 || batch.examples.size == slices_ * parts_ * slice_rows_;
  const bool replays =
      !recordings.empty() && is_regular && (inspector == nullptr || !inspector->watches_ops());
  for (size_t stop = leg.first_stop; stop < leg.end_stop; ++stop) {
    const auto work = [&] {
      if (stop == 0 && is_first) open(task);
      executor.run(stops_[stop].first_step, stops_[stop].end_step);
      if (stop + 1 == stops_.size()) close(task, executor, is_last);
    };
    replays ? task.replay(work_.device, recordings[stop], std::cref(work)) : work();
    for (size_t bucket = stop > 0 ? stops_[stop - 1].buckets : 0;
         is_last && bucket < stops_[stop].buckets; ++bucket)
      work_.reducer->completed(bucket, work_.device);
  }
  if (inspector != nullptr && leg.end_stop == stops_.size()) inspector->end(task, is_first);
}

void Computer::open(const Task& task) const {
  if (const backend::GpuTables* tables = work_.gpu_tables())
    tables->read(work_.device, task.lookups(), task.rows.device());
  if (options_.trains && work_.counts_rows())
    work_.device.zero({task.d_rows.device(), 1, task.row_floats()});
}

void Computer::close(const Task& task, const graph::Executor& executor, bool is_last) const {
  const graph::Feed& feed = executor.feed();
  if (is_last && feed.scale != nullptr && work_.counts_rows())
    graph::unscale(work_.device, feed, {feed.d_rows, task.row_floats()});
  if (options_.trains || feed.examples == 0 || !work_.has_outputs()) return;
  const ConstMatrix outputs = executor.output();
  work_.device.copy(outputs, {task.outputs.device() + feed.cells.first * outputs.columns,
                              outputs.rows, outputs.columns});
}

void Computer::meet(const std::deque<Task>& tasks, const graph::Step& step) {
  const size_t size = step.meeting.size;
  terms_.clear();
  for (size_t strand = 0; strand < executors_.size(); ++strand)
    terms_.push_back({tasks[strand / parts_].batch().lane + strand % parts_,
                      options_.task_lanes / parts_, executors_[strand].meeting(step)});
  sum_over_lanes(work_, terms_, size);
  for (const backend::Term& term : std::span(terms_).subspan(1))
    work_.device.copy({terms_[0].values, 1, size}, {term.values, 1, size});
}

void Computer::count(Counters& counters) {
  for (const Dispatcher& each : dispatchers_) each.count(counters);
  if (executors_.empty()) return;
  counters["ops"] = schedule_.ops();
  counters["activation_bytes"] = std::max<uint64_t>(
      counters["activation_bytes"], executors_[0].reserved_floats() * sizeof(float));
  counters["scope_drops"] += std::exchange(drops_, 0);
  for (const Belt& belt : belts_) {
    counters["stage"] = work_.stages->place().stage();
    counters["most_micro_batches"] =
        std::max<uint64_t>(counters["most_micro_batches"], belt.most_in_flight);
  }
}

}  // namespace flotilla::train
