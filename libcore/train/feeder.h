#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "base/queue.h"
#include "train/batch.h"

namespace flotilla::train {

// Threads that read, parse and deduplicate the batches of some lanes ahead of compute. Each lane
// goes on from its own step, and they take turns.
class Feeder {
 public:
  struct Options {
    std::vector<size_t> lanes;
    bool fuses = false;   // Whether the lanes, which are neighbours, make one batch a step.
    size_t capacity = 0;  // The most rows in a batch.
    size_t held = 1;      // The most batches that the consumer holds at once.
    size_t readers = 1;
    uint64_t window = 1;  // A lane's turn lasts until its step is a multiple of this.
    bool laggards_first =
        false;  // Whether a lane that is ahead misses turns until the others are level.
    bool stops_when_dry = false;  // Whether it ends once all its lanes have streamed their files.
  };

  Feeder(const Workplace& work, const Pass& pass, Options options);
  ~Feeder();

  // Whether there is a further batch, of a step below `until`, that the pass's gate lets begin now.
  bool admits_next(uint64_t until = UINT64_MAX);
  // Null after the last batch. Rethrows what stopped the reading.
  std::unique_ptr<Batch> take();
  void give_back(std::unique_ptr<Batch> batch);

 private:
  struct Reader {
    explicit Reader(size_t batches) : empty(batches), full(batches) {}

    Queue<std::unique_ptr<Batch>> empty;
    Queue<std::unique_ptr<Batch>> full;
    std::exception_ptr error;  // Set before `full` is closed.
    std::thread thread;
  };

  size_t batches_per_step() const { return options_.fuses ? 1 : options_.lanes.size(); }
  // A batch's place in the sequence counts the turns that lanes have missed.
  size_t lane_at(uint64_t place) const { return place / options_.window % batches_per_step(); }
  uint64_t step_at(uint64_t place) const;
  uint64_t skip_missed(uint64_t place) const;
  size_t reader_of(uint64_t step) const;
  void read_all(size_t reader);

  const Pass& pass_;
  Options options_;
  Pulse& pulse_;
  ps::Client* const client_;
  const uint64_t turn_steps_;      // Readers take turns of whole shuffle windows.
  std::vector<uint64_t> origins_;  // For each lane, the step at which its first turn would start.
  std::deque<Reader> readers_;
  uint64_t next_ = 0;  // All three are places.
  uint64_t unsettled_end_ = 0;
  uint64_t end_ = 0;
  size_t endings_ = 0;
  std::atomic<bool> is_dropped_ = false;
};

}  // namespace flotilla::train
