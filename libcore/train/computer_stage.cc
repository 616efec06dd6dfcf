// The computer's way with one stage of a pipeline. Every stage reads the same rows, and so cuts
// the same micro-batches.
#include <algorithm>
#include <bit>

#include "train/computer.h"

namespace flotilla::train {

// Returns how many micro-batches its thread holds at once.
size_t Computer::add_belt() {
  const collective::StageLinks& links = *work_.stages;
  const size_t thread = options_.first_thread + belts_.size();
  const size_t tasks = (options_.tasks + team_.size() - 1) / team_.size();
  const size_t count = tasks * parts_ * slices_ * static_cast<size_t>(work_.step.micro_batches);
  const size_t berths = options_.trains ? work_.step.most_in_flight(count, links.place().stage(),
                                                                    links.place().stages)
                                        : 1;
  const size_t rows = work_.step.micro_rows(std::min(options_.capacity, slice_rows_));
  const size_t imported = schedule_.graph().imports().width;
  const size_t exported = schedule_.graph().exports().width;
  const size_t backward_rows = options_.trains ? rows : 1;
  belts_.push_back(
      {berths,
       {links.before(thread).forward.get(), work_.device, {berths + 1, imported, rows}},
       {links.before(thread).backward.get(), work_.device, {2, imported, backward_rows}},
       {links.after(thread).forward.get(), work_.device, {2, exported, rows}},
       {links.after(thread).backward.get(), work_.device, {2, exported, backward_rows}}});
  return berths;
}

void Computer::run_stage(std::deque<Task>& tasks, const float* weights) {
  const bool reduces = options_.trains && work_.reducer != nullptr;
  team_.run([&](size_t member) {
    belts_[member].batches.clear();
    for (size_t task = member; task < tasks.size(); task += team_.size())
      cut_micro_batches(tasks[task], belts_[member]);
    run_belt(member, weights);
    for (size_t task = member; reduces && task < tasks.size(); task += team_.size()) {
      for (size_t bucket = 0; bucket < work_.reducer->buckets().size(); ++bucket)
        work_.reducer->completed(bucket, work_.device);
    }
  });
  if (options_.trains) join_results(tasks);
}

// A task's first is there even if it is empty, to clear its loss and its gradient.
void Computer::cut_micro_batches(Task& task, Belt& belt) const {
  const auto count = static_cast<size_t>(work_.step.micro_batches);
  const size_t before = belt.batches.size();
  for (size_t whole = 0; whole < slices_ * parts_; ++whole) {
    const graph::Piece all = piece_of(task.batch(), whole % parts_, whole / parts_);
    const auto start = [&](size_t i) {
      return all.first + all.count / count * i + std::min(i, all.count % count);
    };
    for (size_t i = 0; i < count; ++i) {
      const bool is_first = belt.batches.size() == before;
      if (start(i) == start(i + 1) && !is_first) break;
      belt.batches.push_back(
          {&task, {start(i), start(i + 1) - start(i), !is_first, !is_first, all.gain}, is_first});
    }
  }
  belt.batches.back().is_last = true;
}

// With all berths taken, each backward pass makes room for a forward one.
void Computer::run_belt(size_t member, const float* weights) {
  Belt& belt = belts_[member];
  for (size_t begun = 0, ended = 0; ended < belt.batches.size(); work_.pulse.beat()) {
    if (begun < belt.batches.size() && begun - ended < belt.berths) {
      go_forward(member, begun++, weights);
      belt.most_in_flight = std::max(belt.most_in_flight, begun - ended);
    } else {
      go_backward(member, ended++);
    }
  }
  belt.out.flush();
  belt.d_in.flush();
}

void Computer::go_forward(size_t member, size_t number, const float* weights) {
  Belt& belt = belts_[member];
  const MicroBatch& own = belt.batches[number];
  graph::Feed feed = own.task->feed(weights);
  feed.border = {belt.in.buffer(number), belt.d_in.buffer(number), belt.out.buffer(number),
                 belt.d_out.buffer(number)};
  if (!work_.has_outputs()) feed.loss = nullptr;
  if (own.is_first) {
    own.task->stats.assign(work_.watch.stat_width(), 0);
    open(*own.task);
  }
  belt.in.receive(number, own.piece.count);
  if (!options_.trains && own.is_first) belt.d_in.send(0, 1);
  executors_[member].use(number % belt.berths);
  executors_[member].begin(feed, own.piece);
  if (options_.trains) inspectors_[member].resume(own.task->batch(), true);
  executors_[member].run(0, schedule_.loss_step());
  belt.out.send(number, own.piece.count);
}

// In evaluation only the loss is left. One row goes back for each batch as it is begun, so that no
// stage gets further ahead than that.
void Computer::go_backward(size_t member, size_t number) {
  Belt& belt = belts_[member];
  const MicroBatch& own = belt.batches[number];
  const size_t rows = options_.trains ? own.piece.count : 0;
  belt.d_out.receive(number, !options_.trains && own.is_last ? 1 : rows);
  executors_[member].use(number % belt.berths);
  if (options_.trains) inspectors_[member].resume(own.task->batch(), false);
  executors_[member].run(schedule_.loss_step(), schedule_.steps().size());
  if (options_.trains) belt.d_in.send(number, rows);
  belt.in.release(number);
  belt.d_out.release(number);
  close(*own.task, executors_[member], own.is_last);
  if (options_.trains) inspectors_[member].end(*own.task, own.is_first);
}

// Every stage learns each task's loss, its stats, and whether it has overflowed anywhere.
void Computer::join_results(std::deque<Task>& tasks) {
  const backend::Device& device = work_.device;
  const size_t flags = work_.step.loss_scaling() ? 1 : 0;
  for (const Task& task : tasks) {
    task.loss.download(device, 0, 1);
    task.overflow.download(device, 0, flags);
  }
  device.finish();
  words_.clear();
  for (const Task& task : tasks) {
    words_.push_back(work_.has_outputs() ? std::bit_cast<uint64_t>(*task.loss.host()) : 0);
    words_.push_back(flags > 0 ? *task.overflow.host() : 0);
    words_.insert(words_.end(), task.stats.begin(), task.stats.end());
  }
  work_.stages->sum_words(words_);
  const uint64_t* word = words_.data();
  for (Task& task : tasks) {
    *task.loss.host() = std::bit_cast<double>(word[0]);
    if (flags > 0) *task.overflow.host() = word[1] > 0 ? 1 : 0;
    std::copy_n(word + 2, task.stats.size(), task.stats.begin());
    word += 2 + task.stats.size();
    task.loss.upload(device, 0, 1);
    task.overflow.upload(device, 0, flags);
  }
}

}  // namespace flotilla::train
