#pragma once

#include "graph/executor.h"
#include "train/errand.h"
#include "train/task.h"

namespace flotilla::train {

// One thread's batches at the accelerators. It looks a batch's rows up and sends the values away.
// The batch is then parked until `finish` takes the answer back through the lookups. Batches finish
// in the order in which they were sent.
class Dispatcher {
 public:
  struct Options {
    bool trains = true;
    size_t thread = 0;  // Among the worker's.
    size_t slice_rows = 0;
  };

  Dispatcher(const Workplace& work, const Options& options);

  bool has_room() const { return sent_ - finished_ < berths_.size(); }
  void send(Task& task);
  void finish(Task& task);
  void count(Counters& counters) const;

 private:
  struct Berth {
    Buffer<float> values;  // On their way out, and then their gradient.
    wire::ParcelT header;
    size_t accelerator = 0;
  };

  ErrandLayout layout_of(const Berth& berth) const;
  uint32_t ticket_of(size_t berth) const;

  const Workplace& work_;
  const Options options_;
  const graph::Schedule& schedule_;
  const bool has_seeds_;
  std::vector<Berth> berths_;
  graph::Executor executor_;
  uint64_t sent_ = 0;
  uint64_t finished_ = 0;
  uint64_t most_away_ = 0;
};

}  // namespace flotilla::train
