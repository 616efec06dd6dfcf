#include "collective/reducer.h"

#include <array>
#include <cmath>

#include "base/host.h"

namespace flotilla::collective {
namespace {

// An account's numbers travel as digits in floats, which stay exact when summed over 4,096 ranks.
constexpr int kDigitBits = 12;
constexpr size_t kDigits = data::Account::kRowSumBits / kDigitBits;
constexpr std::array kNumbers{&data::Account::examples, &data::Account::bad_rows,
                              &data::Account::row_sum};
constexpr size_t kAccountFloats = kNumbers.size() * kDigits;

float digit_of(uint64_t number, size_t place) {
  return static_cast<float>((number >> (place * kDigitBits)) % (1 << kDigitBits));
}

uint64_t number_of(std::span<const float> digits) {
  uint64_t number = 0;
  for (size_t place = 0; place < digits.size(); ++place)
    number += static_cast<uint64_t>(digits[place]) << (place * kDigitBits);
  return number;
}

// The dense parameters on workers, from last to first, with neighbours joined up to a size.
std::vector<Run> pack(const Layout& layout, double most_bytes) {
  std::vector<Run> runs;
  for (size_t p = layout.parameters.size(); p-- > 0;) {
    const Parameter& parameter = layout.parameters[p];
    if (parameter.sparse || parameter.home != Home::kWorkers) continue;
    Run run = parameter.run();
    if (!runs.empty() && run.offset + run.size == runs.back().offset &&
        static_cast<double>((run.size + runs.back().size) * sizeof(float)) <= most_bytes) {
      run.size += runs.back().size;
      runs.pop_back();
    }
    runs.push_back(run);
  }
  return runs;
}

}  // namespace

Reducer::Reducer(const Layout& layout, const Options& options, backend::Fabric& fabric,
                 const backend::Device& device, size_t rank, size_t ranks, Pulse& pulse,
                 bool has_buckets)
    : layout_(layout),
      options_(options),
      fabric_(fabric),
      pulse_(pulse),
      rank_(rank),
      ranks_(ranks),
      buckets_(
          has_buckets
              ? pack(layout, options.fuses_allreduces ? options.bucket_megabytes * (1 << 20) : 0)
              : std::vector<Run>()),
      completions_(buckets_.size()) {
  for (size_t index = 0; index < static_cast<size_t>(options.channels); ++index) {
    channels_.emplace_back(fabric, options, index, rank, ranks);
    if (index == 0 || !options.one_at_a_time) runners_.emplace_back().queue = device.make_queue();
  }
  account_.reserve(device, kAccountFloats, "the count of examples");
  for (Runner& runner : runners_) {
    if (device.is_host()) runner.thread = std::thread([this, &runner] { serve(runner); });
  }
}

Reducer::~Reducer() {
  abort();
}

void Reducer::abort() {
  fabric_.abort();
  for (Runner& runner : runners_) {
    runner.jobs.close();
    if (runner.thread.joinable()) runner.thread.join();
  }
}

void Reducer::broadcast(float* weights, size_t root) {
  for (const Run run : pack(layout_, options_.fuses_broadcasts ? HUGE_VAL : 0)) {
    channels_[0].broadcast(*runners_[0].queue,
                           std::as_writable_bytes(std::span(weights + run.offset, run.size)), root);
    ++broadcasts_;
    pulse_.beat();
  }
  confirm();
}

void Reducer::begin(std::span<const backend::Term> gradients, const data::Account& account,
                    const Reduced& reduced) {
  gradients_ = gradients;
  reduced_ = &reduced;
  for (std::atomic<size_t>& count : completions_) count = 0;
  for (size_t i = 0; i < kAccountFloats; ++i)
    account_.host()[i] = digit_of(account.*kNumbers[i / kDigits], i % kDigits);
  start(0);
}

// Whoever completes a bucket last has yet to complete the next, so all ranks start them in order.
void Reducer::completed(size_t bucket, const backend::Device& queue) {
  if (++completions_[bucket] < gradients_.size()) return;
  queue.set(completed_);
  runner_of(bucket + 1).queue->follow(completed_);
  start(bucket + 1);
}

void Reducer::start(size_t job) {
  ++allreduces_;
  Runner& runner = runner_of(job);
  if (!runner.queue->is_host()) {
    run(job);
    // A kernel's first launch would wait for this allreduce without saying so.
    if (allreduces_ <= 1 + buckets_.size()) confirm();
    return;
  }
  const std::lock_guard lock(mutex_);
  ++open_jobs_;
  runner.jobs.push(job);
}

// Whole numbers add up alike in any order, so the ranks can stand for lanes.
void Reducer::sum_digits(const backend::Mirror<float>& digits, size_t count) {
  const backend::Device& queue = *runners_[0].queue;
  const backend::Term own{rank_, 1, digits.device()};
  digits.upload(queue, 0, count);
  channels_[0].allreduce(queue, {&own, 1}, count);
  digits.download(queue, 0, count);
}

void Reducer::sum_words(std::span<uint64_t> words) {
  const size_t count = words.size() * kWordDigits;
  digits_.reserve(*runners_[0].queue, count, "the sums of trainer.stat_vars");
  for (size_t i = 0; i < count; ++i)
    digits_.host()[i] = digit_of(words[i / kWordDigits], i % kWordDigits);
  sum_digits(digits_, count);
  confirm();
  for (size_t i = 0; i < words.size(); ++i)
    words[i] = number_of({digits_.host() + i * kWordDigits, kWordDigits});
}

void Reducer::run(size_t job) {
  Channel& channel = channels_[job % channels_.size()];
  Runner& runner = runner_of(job);
  const backend::Device& queue = *runner.queue;
  if (job == 0) {
    sum_digits(account_, kAccountFloats);
    return;
  }
  const Run bucket = buckets_[job - 1];
  runner.terms.assign(gradients_.begin(), gradients_.end());
  for (backend::Term& term : runner.terms) term.values += bucket.offset;
  channel.allreduce(queue, runner.terms, bucket.size);
  (*reduced_)(queue, job - 1);
}

void Reducer::serve(Runner& runner) {
  name_thread("allreduce");
  try {
    while (const auto job = runner.jobs.pop()) {
      run(*job);
      const std::lock_guard lock(mutex_);
      if (--open_jobs_ == 0) changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
    changed_.notify_all();
  }
}

void Reducer::confirm() {
  runners_[0].queue->wait(completed_);  // So far a standstill is this rank's own.
  for (size_t index = 0; index < channels_.size(); ++index) {
    channels_[index].confirm(*runner_of(index).queue);
  }
}

// The runners' own waits end when the pulse is cancelled, and so this one does.
void Reducer::await_jobs() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return open_jobs_ == 0 || failure_; });
  if (failure_) std::rethrow_exception(failure_);
}

const backend::Device& Reducer::take_turn(const backend::Device& after) {
  await_jobs();
  ++exchanges_;
  after.set(completed_);
  runners_[0].queue->follow(completed_);
  return *runners_[0].queue;
}

void Reducer::allreduce(const backend::Device& queue, std::span<const backend::Term> terms,
                        size_t count) {
  channels_[0].allreduce(take_turn(queue), terms, count);
  confirm();
}

void Reducer::allgather(const backend::Device& queue, std::span<std::byte> parts) {
  channels_[0].allgather(take_turn(queue), parts);
  confirm();
}

data::Account Reducer::finish() {
  await_jobs();
  confirm();
  data::Account sums;
  for (size_t i = 0; i < kNumbers.size(); ++i)
    sums.*kNumbers[i] = number_of({account_.host() + i * kDigits, kDigits});
  return data::Account() += sums;
}

void Reducer::count(Counters& counters) const {
  counters["allreduces"] = allreduces_;
  counters["broadcasts"] = broadcasts_;
  if (exchanges_ > 0) counters["exchanges"] = exchanges_;
  for (const Channel& channel : channels_) channel.count(counters);
}

}  // namespace flotilla::collective
