#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "base/queue.h"
#include "data/lane_stream.h"
#include "ps/key_plan.h"

namespace flotilla::train {

// One pass over some data: which rows, in what order, and for how many steps.
struct Pass {
  const data::Dataset& dataset;
  const data::DataOptions& options;
  data::Order order;
  uint64_t steps = 0;
  data::LaneStream::OnBadRow on_bad_row;
};

// All of a lane's step that needs no parameter.
struct Batch {
  size_t lane = 0;
  uint64_t step = 0;
  data::Examples examples;
  ps::KeyPlan keys;
};

// A thread that reads, parses and deduplicates the batches of some lanes ahead of compute. They
// come out step by step, and within a step lane by lane.
class Feeder {
 public:
  // The consumer may hold `held` batches at once.
  Feeder(const Pass& pass, std::vector<size_t> lanes, size_t held, const Layout& layout,
         const cluster::ShardMap& shards, Pulse& pulse);
  ~Feeder();

  // Null after the last batch. Rethrows what stopped the reading.
  std::unique_ptr<Batch> take();
  void give_back(std::unique_ptr<Batch> batch);

 private:
  void read_all();

  const Pass& pass_;
  const std::vector<size_t> lanes_;
  Pulse& pulse_;
  Queue<std::unique_ptr<Batch>> empty_;
  Queue<std::unique_ptr<Batch>> full_;
  std::exception_ptr error_;  // Set before `full_` is closed.
  std::thread thread_;
};

}  // namespace flotilla::train
