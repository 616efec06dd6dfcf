#pragma once

#include <deque>

#include "base/team.h"
#include "train/conveyor.h"
#include "train/dispatcher.h"
#include "train/inspector.h"

namespace flotilla::train {

// Takes a round's tasks through the forward and backward passes.
//
// A strand is the rows of a task, or of one lane in it where those must not be mixed. It goes
// through a slice at a time, which is one batch of those that are merged. The passes stop wherever
// they complete a bucket, so that its allreduce can start, and wherever all lanes have to meet.
//
// In a pipeline a slice is cut again, into micro-batches, and a thread has several under way
// (computer_stage.cc). With accelerators, a thread hands whole tasks to its dispatcher.
class Computer {
 public:
  struct Options {
    bool trains = true;
    size_t first_thread = 0;  // For the profiler.
    size_t tasks = 1;
    size_t task_lanes = 1;
    size_t capacity = 0;  // The most rows in a task.
  };

  Computer(const Workplace& work, const Pass& pass, Team& team, const Options& options);

  // `recordings` must belong to these very tasks and weights.
  void run(std::deque<Task>& tasks, const float* weights,
           std::vector<backend::Recording>& recordings);
  // With accelerators and one thread: sends the task ahead of `run`.
  void send_ahead(Task& task) { dispatchers_[0].send(task); }
  // Adds what is new.
  void count(Counters& counters);

 private:
  struct Stop {
    size_t first_step = 0;
    size_t end_step = 0;
    size_t buckets = 0;            // That are complete by then.
    std::vector<size_t> meetings;  // Steps.
  };
  // A strand's way from one meeting to the next.
  struct Leg {
    size_t slice;
    size_t first_stop;
    size_t end_stop;
  };

  struct MicroBatch {
    Task* task;
    graph::Piece piece;
    bool is_first;  // Both of its task.
    bool is_last;
  };
  // What one thread of a stage has.
  struct Belt {
    size_t berths;
    Conveyor in;
    Conveyor d_in;
    Conveyor out;
    Conveyor d_out;
    std::vector<MicroBatch> batches;
    size_t most_in_flight = 0;
  };

  void run_legs(std::deque<Task>& tasks, const float* weights,
                std::vector<backend::Recording>& recordings);
  void dispatch(std::deque<Task>& tasks);
  void find_stops();
  size_t executor_of(size_t strand) const { return strand % executors_.size(); }
  graph::Piece piece_of(const Batch& batch, size_t part, size_t slice) const;
  void advance(Task& task, size_t strand, const Leg& leg, const float* weights,
               std::span<backend::Recording> recordings);
  void open(const Task& task) const;
  void close(const Task& task, const graph::Executor& executor, bool is_last) const;
  void meet(const std::deque<Task>& tasks, const graph::Step& step);

  size_t add_belt();
  void run_stage(std::deque<Task>& tasks, const float* weights);
  void cut_micro_batches(Task& task, Belt& belt) const;
  void run_belt(size_t member, const float* weights);
  void go_forward(size_t member, size_t number, const float* weights);
  void go_backward(size_t member, size_t number);
  void join_results(std::deque<Task>& tasks);

  const Workplace& work_;
  const graph::Schedule& schedule_;
  Team& team_;
  const Options options_;
  const size_t slices_;
  const size_t parts_;  // The strands of a task.
  const size_t slice_rows_;
  std::vector<Stop> stops_;
  std::deque<graph::Executor>
      executors_;                       // For each member of the team, or if they meet each strand.
  std::deque<Inspector> inspectors_;    // None in evaluation.
  std::deque<Belt> belts_;              // For each member of the team, in a pipeline.
  std::deque<Dispatcher> dispatchers_;  // The same, with accelerators, in place of executors.
  std::vector<uint64_t> words_;
  std::vector<backend::Term> terms_;
  uint64_t rounds_ = 0;
  uint64_t drops_ = 0;
};

}  // namespace flotilla::train
