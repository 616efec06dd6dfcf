#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "train/exchange.h"
#include "train/merger.h"
#include "train/shared_weights.h"

namespace flotilla::train {

// What Paddle calls the communicator: a worker's queue of pushes, the threads that merge and send
// them, and the one that refreshes the dense weights. Crews pull only their rows. The Downpour
// trainer has no queue unless the job asks for one, and its crews then send their own pushes.
class Courier {
 public:
  Courier(const Workplace& work, const Pass& pass, size_t crews);

  std::unique_ptr<Exchange> make_exchange(size_t crew);
  size_t threads() const { return senders_.size() + (options_.has_puller() ? 1 : 0); }

  // A leg of training is `open`, and then `serve` on each of the threads beside the crews. Those
  // calls return once every crew has been dismissed.
  void open();
  void serve(size_t thread);
  void dismiss_crew();
  // Makes every wait throw the first `cause` that was given.
  void abort(const std::exception_ptr& cause);

 private:
  class Door;
  using Lock = std::unique_lock<std::mutex>;

  struct CrewState {
    bool is_active = false;
    size_t unapplied = 0;  // Its parcels that are queued or on their way.
    int64_t batches = 0;   // Since the puller last pulled.
  };
  struct Sender {
    Merger merger;
    std::vector<std::unique_ptr<Parcel>> parcels;
  };

  // These are for a crew's thread.
  void wake(size_t crew);
  void deposit(size_t crew, const Batch& batch, const ps::Client::Push& push);
  void count_batch(size_t crew);
  void rest(size_t crew);

  // False if the time passed first.
  template <class Condition>
  bool wait(Lock& lock, const Condition& condition, double seconds = HUGE_VAL);
  size_t active_crews() const;
  bool gather(Sender& sender);
  bool send(Sender& sender);
  bool wants_pull() const;
  void run_puller();
  void count(const char* name, uint64_t number = 1) { work_.counters[name] += number; }
  void count_most(const char* name, uint64_t number);

  const Workplace& work_;
  const ExchangeOptions& options_;
  const Pass& pass_;
  SharedWeights weights_;
  std::deque<Sender> senders_;
  std::mutex
      turn_;  // From a sender's first parcel until its push has left, which keeps their order.

  std::mutex mutex_;  // Guards all below, and the counters.
  std::condition_variable changed_;
  std::vector<CrewState> crews_;
  size_t running_ = 0;  // The crews that have not been dismissed.
  std::deque<std::unique_ptr<Parcel>> queue_;
  std::vector<std::unique_ptr<Parcel>> spares_;
  size_t in_flight_ = 0;
  int64_t sent_ = 0;  // Gradients, since the puller last pulled.
  std::exception_ptr failure_;
};

}  // namespace flotilla::train
