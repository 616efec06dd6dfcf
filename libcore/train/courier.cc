#include "train/courier.h"

#include <algorithm>

#include "base/host.h"

namespace flotilla::train {
namespace {

constexpr double kCourierTickSeconds = 0.01;

}  // namespace

class Courier::Door final : public Exchange {
 public:
  Door(Courier& courier, size_t crew) : Exchange(courier.work_), courier_(courier), crew_(crew) {}

  void pull(Ticket& ticket, const Batch& batch, const ps::Client::Pull& pull) override {
    courier_.wake(crew_);
    Exchange::pull(ticket, batch, {pull.step, pull.trains, pull.rows, nullptr, pull.lane});
  }
  const float* receive(Ticket& ticket) override {
    Exchange::receive(ticket);
    view_ = courier_.weights_.view();
    return view_.weights;
  }
  void push(Ticket& ticket, const Batch& batch, const ps::Client::Push& push) override {
    courier_.senders_.empty() ? Exchange::push(ticket, batch, push)
                              : courier_.deposit(crew_, batch, push);
    courier_.count_batch(crew_);
  }
  void rest() override {
    view_ = {};
    courier_.rest(crew_);
  }

 private:
  Courier& courier_;
  const size_t crew_;
  SharedWeights::View view_;
};

Courier::Courier(const Workplace& work, const Pass& pass, size_t crews)
    : work_(work), options_(work.exchange), pass_(pass), weights_(work), crews_(crews) {
  for (int64_t i = 0; i < options_.senders && options_.is_queued(); ++i)
    senders_.push_back({Merger(work)});
}

std::unique_ptr<Exchange> Courier::make_exchange(size_t crew) {
  return std::make_unique<Door>(*this, crew);
}

void Courier::open() {
  weights_.refresh(*work_.client);
  count("dense_pulls");
  running_ = crews_.size();
  for (CrewState& crew : crews_) crew.is_active = true;
}

void Courier::dismiss_crew() {
  const Lock lock(mutex_);
  --running_;
  changed_.notify_all();
}

void Courier::abort(const std::exception_ptr& cause) {
  const Lock lock(mutex_);
  if (!failure_) failure_ = cause;
  changed_.notify_all();
}

template <class Condition>
bool Courier::wait(Lock& lock, const Condition& condition, double seconds) {
  for (const double end = monotonic_seconds() + seconds;;) {
    work_.pulse.check();
    if (failure_) std::rethrow_exception(failure_);
    if (condition()) return true;
    const double left = end - monotonic_seconds();
    if (left <= 0) return false;
    changed_.wait_for(lock, std::chrono::duration<double>(std::min(left, 5 * kCourierTickSeconds)));
  }
}

size_t Courier::active_crews() const {
  return static_cast<size_t>(std::ranges::count_if(crews_, &CrewState::is_active));
}

void Courier::count_most(const char* name, uint64_t number) {
  uint64_t& most = work_.counters[name];
  most = std::max(most, number);
}

void Courier::wake(size_t crew) {
  const Lock lock(mutex_);
  crews_[crew].is_active = true;
}

void Courier::count_batch(size_t crew) {
  const Lock lock(mutex_);
  if (++crews_[crew].batches == options_.puller_threshold) changed_.notify_all();
}

void Courier::deposit(size_t crew, const Batch& batch, const ps::Client::Push& push) {
  Lock lock(mutex_);
  if (spares_.empty()) spares_.push_back(std::make_unique<Parcel>());
  std::unique_ptr<Parcel> parcel = std::move(spares_.back());
  spares_.pop_back();
  lock.unlock();
  parcel->fill(work_.layout, batch, push);
  parcel->crew = crew;
  parcel->is_unsettled = batch.step < pass_.furthest[batch.lane];
  lock.lock();
  wait(lock,
       [&] { return options_.has_barrier || std::cmp_less(queue_.size(), options_.queue_size); });
  queue_.push_back(std::move(parcel));
  ++crews_[crew].unapplied;
  count_most("most_queued", queue_.size());
  changed_.notify_all();
  if (options_.has_barrier) wait(lock, [&] { return crews_[crew].unapplied == 0; });
}

// Neither the barrier nor the puller waits for a crew that rests.
void Courier::rest(size_t crew) {
  Lock lock(mutex_);
  crews_[crew].is_active = false;
  changed_.notify_all();
  wait(lock, [&] { return crews_[crew].unapplied == 0; });
}

// Takes the parcels of one push. False once there will be no more.
bool Courier::gather(Sender& sender) {
  Lock lock(mutex_);
  wait(lock, [&] {
    return queue_.empty() ? running_ == 0
                          : !options_.has_barrier || queue_.size() >= active_crews();
  });
  auto& taken = sender.parcels;
  const size_t most = options_.most_merged(queue_.size());
  while (!queue_.empty() && (taken.empty() || !queue_.front()->is_unsettled)) {
    taken.push_back(std::move(queue_.front()));
    queue_.pop_front();
    changed_.notify_all();
    if (taken.size() == most || taken.back()->is_unsettled) break;
    const auto has_news = [&] { return !queue_.empty() || active_crews() == 0; };
    if (!wait(lock, has_news, static_cast<double>(options_.merge_waits) * kCourierTickSeconds))
      count("short_merges");
  }
  if (taken.empty()) return false;
  count("gradients", taken.size());
  count_most("most_in_flight", ++in_flight_);
  sent_ += static_cast<int64_t>(taken.size());
  return true;
}

// The pull follows the push on the same connections, so the two take one round trip.
bool Courier::send(Sender& sender) {
  {
    const std::lock_guard turn(turn_);
    if (!gather(sender)) return false;
    try {
      sender.merger.push(sender.parcels, options_.has_barrier);
    } catch (...) {
      abort(std::current_exception());  // Before the next sender can leave these batches out.
      throw;
    }
  }
  if (!options_.has_puller()) weights_.refresh(*work_.client);
  sender.merger.wait();
  work_.pulse.beat();
  const Lock lock(mutex_);
  if (!options_.has_puller()) count("dense_pulls");
  --in_flight_;
  for (std::unique_ptr<Parcel>& parcel : sender.parcels) {
    --crews_[parcel->crew].unapplied;
    spares_.push_back(std::move(parcel));
  }
  sender.parcels.clear();
  changed_.notify_all();
  return true;
}

bool Courier::wants_pull() const {
  if (options_.has_receiver) return sent_ > options_.sends_before_pull;
  return active_crews() > 0 && std::ranges::all_of(crews_, [&](const CrewState& crew) {
           return !crew.is_active || crew.batches >= options_.puller_threshold;
         });
}

void Courier::run_puller() {
  const double pause = options_.has_receiver ? kCourierTickSeconds
                                             : static_cast<double>(options_.puller_sleep_ms) / 1000;
  Lock lock(mutex_);
  while (!wait(
      lock, [&] { return running_ == 0; }, pause)) {
    if (options_.is_downpour()) wait(lock, [&] { return running_ == 0 || wants_pull(); });
    if (!wants_pull()) continue;
    sent_ = 0;
    for (CrewState& crew : crews_) crew.batches = 0;
    count("dense_pulls");
    if (!senders_.empty()) count("pulls_during_sends", in_flight_ > 0 ? 1 : 0);
    lock.unlock();
    weights_.refresh(work_.puller != nullptr ? *work_.puller : *work_.client);
    lock.lock();
  }
}

void Courier::serve(size_t thread) {
  name_thread(thread < senders_.size() ? "sender" : "puller");
  if (thread == senders_.size()) return run_puller();
  while (send(senders_[thread])) {
  }
}

}  // namespace flotilla::train
