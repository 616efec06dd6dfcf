#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include "base/team.h"
#include "graph/executor.h"
#include "table/sum_order.h"

namespace flotilla::train {
namespace {

[[noreturn]] void refuse_diverged(const char* what, uint64_t step) {
  throw InputError(
      "the {} is NaN or infinite at step {}; lower optimizer.learning_rate, or scale the dense "
      "columns and the label",
      what, step + 1);
}

// Threads that take lanes through rounds together. A round is one pull, compute and push.
//
// Synchronous training has one crew, whose round holds a batch of each of the worker's lanes and
// starts when the last round's pushes have been answered. Otherwise each thread is a crew with one
// batch a round, and three rounds are under way: one being pulled, one computed and one pushed.
class Crew {
 public:
  struct Options {
    std::vector<size_t> lanes;
    size_t threads = 1;
    bool lockstep = false;
    std::optional<uint64_t> evaluates_at;  // Unset when training.
  };

  Crew(const Workplace& workplace, const Pass& pass, const Options& options)
      : work_(workplace),
        layout_(workplace.graph.layout()),
        options_(options),
        team_(options.threads, "compute"),
        rounds_(options.lockstep ? 1 : 3),
        metrics_(workplace.graph.signature().loss, workplace.lanes) {
    const size_t tasks = options.lockstep ? options.lanes.size() : 1;
    for (size_t member = 0; member < options.threads; ++member) {
      std::vector<size_t> lanes;
      for (size_t i = member; i < options.lanes.size(); i += options.threads) {
        lanes.push_back(options.lanes[i]);
      }
      const size_t held = options.lockstep ? lanes.size() : rounds_.size();
      feeders_.emplace_back(pass, std::move(lanes), held, layout_, work_.client.shards(),
                            work_.pulse);
      executors_.emplace_back(work_.graph, work_.device);
    }
    for (Round& round : rounds_) {
      round.weights.reset_to_zeros(layout_.dense_size);
      round.tasks.resize(tasks);
      for (Task& task : round.tasks)
        task.d_weights.reset_to_zeros(trains() ? layout_.dense_size : 0);
    }
  }

  void run() {
    const size_t ahead = options_.lockstep ? 0 : 1;
    size_t begun = 0;
    for (size_t done = 0;; ++done) {
      while (begun <= done + ahead && begin(rounds_[begun % rounds_.size()])) ++begun;
      if (done == begun) break;
      Round& round = rounds_[done % rounds_.size()];
      work_.client.wait(round.ticket);
      compute(round);
      if (trains()) push(round);
    }
    for (Round& round : rounds_) retire(round);
  }

  Metrics& metrics() { return metrics_; }

 private:
  struct Task {
    size_t lane = 0;
    std::unique_ptr<Batch> batch;
    Buffer<float> rows;
    Buffer<float> d_rows;
    Buffer<float> d_weights;
    double loss = 0;
  };
  struct Round {
    std::vector<Task> tasks;
    Buffer<float> weights;
    bool has_weights = false;
    ps::Client::Ticket ticket;
  };

  bool trains() const { return !options_.evaluates_at; }

  // Waits until the round's pushes have been answered, and counts them.
  void retire(Round& round) {
    if (!round.tasks[0].batch) return;
    if (!work_.client.wait(round.ticket)) refuse_diverged("gradient", round.tasks[0].batch->step);
    work_.tally.update([&](wire::ProgressT& progress) {
      if (!trains()) return;
      for (const Task& task : round.tasks) {
        ++progress.batches;
        progress.examples += task.batch->examples.size;
        progress.loss += task.loss;
      }
    });
    for (size_t i = 0; i < round.tasks.size(); ++i) {
      feeders_[i % feeders_.size()].give_back(std::move(round.tasks[i].batch));
    }
  }

  // Fills the round with the next batches and sends their pulls. False if there are none.
  bool begin(Round& round) {
    retire(round);
    for (size_t i = 0; i < round.tasks.size(); ++i) {
      Task& task = round.tasks[i];
      task.batch = feeders_[i % feeders_.size()].take();
      if (!task.batch) return false;
      task.lane = task.batch->lane;
      task.rows.reset(task.batch->keys.row_floats());
      std::fill_n(task.rows.data(), task.batch->keys.rows_start(0), 0.0F);
      const bool wants_dense = i == 0 && (trains() || !round.has_weights);
      work_.client.pull(
          round.ticket, task.batch->keys,
          {options_.evaluates_at.value_or(task.batch->step), trains(), task.rows.data(),
           wants_dense ? round.weights.data() : nullptr, task.lane});
    }
    round.has_weights = true;
    return true;
  }

  void compute(Round& round) {
    team_.run([&](size_t member) {
      for (size_t i = member; i < round.tasks.size(); i += team_.size()) {
        compute(round.tasks[i], round.weights.data(), executors_[member]);
        work_.pulse.beat();
      }
    });
  }

  void compute(Task& task, const float* weights, graph::Executor& executor) {
    const data::Examples& examples = task.batch->examples;
    task.d_rows.reset_to_zeros(trains() ? task.rows.size() : 0);
    const graph::Feed feed{
        examples.size, examples.dense.data(), task.batch->keys.places(), examples.labels.data(),
        weights,       task.rows.data(),      task.d_weights.data(),     task.d_rows.data()};
    if (options_.evaluates_at) {
      double loss = 0;
      const ConstMatrix scores = executor.evaluate(feed, loss);
      if (!std::isfinite(loss)) refuse_diverged("evaluation loss", *options_.evaluates_at - 1);
      metrics_.add(task.lane, scores, feed.labels, loss);
    } else {
      task.loss = executor.train(feed);
      if (!std::isfinite(task.loss)) refuse_diverged("loss", task.batch->step);
    }
  }

  // Lanes that make a whole subtree of the sum send one dense gradient between them.
  void push(Round& round) {
    const size_t end = round.tasks.back().lane + 1;
    for (std::span<Task> rest(round.tasks); !rest.empty();) {
      const std::span subtree = rest.first(table::subtree_size(rest[0].lane, end, work_.lanes));
      rest = rest.subspan(subtree.size());
      if (subtree.size() > 1) sum_dense(subtree);
      for (const Task& task : subtree) {
        work_.client.push(
            round.ticket, task.batch->keys,
            {task.batch->step, task.lane, task.batch->examples.size, task.d_rows.data(),
             task.d_weights.data(), &task == subtree.data() ? subtree.size() : 0});
      }
    }
  }

  void sum_dense(std::span<Task> subtree) {
    team_.run([&](size_t member) {
      for (size_t first = member * table::kBlockFloats; first < layout_.dense_size;
           first += team_.size() * table::kBlockFloats) {
        const auto block = [&](Task& task) {
          return Matrix{task.d_weights.data() + first, 1,
                        std::min(table::kBlockFloats, layout_.dense_size - first)};
        };
        table::sum_in_tree_order(
            subtree, [&](Task& into, Task& from) { work_.device.add(block(from), block(into)); });
      }
    });
  }

  const Workplace& work_;
  const Layout& layout_;
  const Options options_;
  Team team_;
  std::deque<Feeder> feeders_;  // One for each member of the team.
  std::deque<graph::Executor> executors_;
  std::vector<Round> rounds_;
  Metrics metrics_;
};

// Aborts the client if `work` throws, while the memory that the network is using still stands.
template <class Work>
void abort_on_error(ps::Client& client, const Work& work) {
  try {
    work();
  } catch (...) {
    client.abort(std::current_exception());
    throw;
  }
}

Metrics run_crews(const Workplace& work, const Pass& pass, std::optional<uint64_t> evaluates_at) {
  const bool lockstep = work.synchronous && !evaluates_at;
  const size_t threads = std::min(work.threads, work.own_lanes.size());
  std::vector<Crew::Options> plans(lockstep ? 1 : threads,
                                   {{}, lockstep ? threads : 1, lockstep, evaluates_at});
  for (size_t i = 0; i < work.own_lanes.size(); ++i) {
    plans[i % plans.size()].lanes.push_back(work.own_lanes.first + i);
  }
  std::deque<Crew> crews;
  for (const Crew::Options& plan : plans) crews.emplace_back(work, pass, plan);
  Team(crews.size(), "compute").run([&](size_t crew) {
    abort_on_error(work.client, [&] { crews[crew].run(); });
  });
  Metrics metrics(work.graph.signature().loss, work.lanes);
  for (Crew& crew : crews) metrics.merge(crew.metrics().pack());
  return metrics;
}

}  // namespace

void train(const Workplace& workplace, const Pass& pass) {
  run_crews(workplace, pass, std::nullopt);

  // A pull of nothing, for the step after the last, commits the last.
  ps::KeyPlan none(workplace.graph.layout(), workplace.client.shards());
  none.build(0, nullptr, nullptr);
  Buffer<float> rows(none.row_floats());
  ps::Client::Ticket ticket;
  abort_on_error(workplace.client, [&] {
    workplace.client.pull(ticket, none, {.step = pass.steps, .rows = rows.data()});
    workplace.client.wait(ticket);
  });
}

Metrics evaluate(const Workplace& workplace, const Pass& pass, uint64_t trained_steps) {
  return run_crews(workplace, pass, trained_steps);
}

}  // namespace flotilla::train
