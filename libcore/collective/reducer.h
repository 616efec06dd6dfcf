#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "backend/array.h"
#include "base/pulse.h"
#include "base/queue.h"
#include "collective/channel.h"
#include "data/ledger.h"
#include "tensor/layout.h"

namespace flotilla::collective {

// Allreduces the gradients of the parameters that live on workers, bucket by bucket, while the
// backward pass goes on.
class Reducer {
 public:
  // Called when a bucket's sum is in its queue, on whatever thread put it there.
  using Reduced = std::function<void(const backend::Device& queue, size_t bucket)>;

  // Without `has_buckets`, a step sums only its account, and gradients are left to the caller.
  Reducer(const Layout& layout, const Options& options, backend::Fabric& fabric,
          const backend::Device& device, size_t rank, size_t ranks, Pulse& pulse,
          bool has_buckets = true);
  ~Reducer();

  // How many floats `sum_words` makes of each word.
  static constexpr size_t kWordDigits = 6;

  size_t rank() const { return rank_; }
  size_t ranks() const { return ranks_; }
  // From the last parameter to the first, as the backward pass finishes them.
  const std::vector<Run>& buckets() const { return buckets_; }

  // Gives every rank the root's weights, or a plane of their state.
  void broadcast(float* weights, size_t root);

  // Opens a step. `gradients` are this rank's, whole. Both they and `reduced` must last until
  // `finish` has returned or `abort` has been called.
  void begin(std::span<const backend::Term> gradients, const data::Account& account,
             const Reduced& reduced);
  // Says that `queue` holds the work that completes the bucket in one of the gradients. Each takes
  // the buckets in order, on any thread.
  void completed(size_t bucket, const backend::Device& queue);
  // Waits until the first gradient holds the sums and they are known to be whole. Returns the
  // account of all ranks.
  data::Account finish();
  // Between two steps, replaces words by their sums over all ranks, which wrap.
  void sum_words(std::span<uint64_t> words);
  // As the communicator's, after the work in `queue` and the buckets so far. Both wait until the
  // result is whole.
  void allreduce(const backend::Device& queue, std::span<const backend::Term> terms, size_t count);
  void allgather(const backend::Device& queue, std::span<std::byte> parts);
  void abort();

  void count(Counters& counters) const;

 private:
  // Runs allreduces one after another. A GPU's queue needs no thread to do so.
  struct Runner {
    std::unique_ptr<backend::Device> queue;
    Queue<size_t> jobs{SIZE_MAX};
    std::vector<backend::Term> terms;
    std::thread thread;
  };

  Runner& runner_of(size_t job) { return runners_[job % channels_.size() % runners_.size()]; }
  void start(size_t job);
  void sum_digits(const backend::Mirror<float>& digits, size_t count);
  void run(size_t job);
  void serve(Runner& runner);
  void confirm();
  void await_jobs();
  const backend::Device& take_turn(const backend::Device& after);

  const Layout& layout_;
  const Options options_;
  backend::Fabric& fabric_;
  Pulse& pulse_;
  const size_t rank_;
  const size_t ranks_;
  const std::vector<Run> buckets_;
  std::vector<Channel> channels_;
  std::deque<Runner> runners_;

  // Job 0 of a step sums the accounts, and job b + 1 bucket b.
  std::span<const backend::Term> gradients_;
  const Reduced* reduced_ = nullptr;
  backend::Mirror<float> account_;
  backend::Mirror<float> digits_;
  std::vector<std::atomic<size_t>> completions_;  // For each bucket.
  backend::Mark completed_;
  uint64_t allreduces_ = 0;
  uint64_t broadcasts_ = 0;
  uint64_t exchanges_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t open_jobs_ = 0;
  std::exception_ptr failure_;
};

}  // namespace flotilla::collective
