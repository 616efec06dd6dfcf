#include "client/desk.h"

#include "base/text.h"
#include "client/errors.h"
#include "client/lane.h"

namespace flotilla::client {

template <class Condition>
void Desk::wait(Lock& lock, const OnWait& on_wait, const Condition& condition) {
  constexpr std::chrono::milliseconds kTurn{50};
  while (!for_program_.wait_for(lock, kTurn, [&] { return verdict_ || condition(); })) {
    lock.unlock();
    if (on_wait) on_wait();
    lock.lock();
  }
  if (condition()) return;
  if (verdict_->outcome == wire::Outcome::BadInput) throw BadInput(verdict_->message);
  throw Failure(verdict_->message);
}

std::pair<size_t, size_t> Desk::await_place(const OnWait& on_wait) {
  Lock lock(mutex_);
  wait(lock, on_wait, [&] { return place_.has_value(); });
  return *place_;
}

void Desk::seal(Declarations declarations) {
  const Lock lock(mutex_);
  declarations_ = std::move(declarations);
  for_work_.notify_all();
}

size_t Desk::waiting(Call::Kind kind) const {
  return static_cast<size_t>(std::ranges::count(calls_, kind, &Call::kind));
}

void Desk::raise_rewind() {
  if (rewind_) std::rethrow_exception(std::exchange(rewind_, nullptr));
}

uint64_t Desk::await_step(const OnWait& on_wait) {
  Lock lock(mutex_);
  wait(lock, on_wait, [&] { return step_.has_value(); });
  raise_rewind();
  return program_step();
}

void Desk::post(const Held& call, const OnWait& on_wait) {
  const bool runs_behind = call->kind == Call::Kind::kPush || call->kind == Call::Kind::kPrefetch;
  Lock lock(mutex_);
  wait(lock, on_wait,
       [&] { return !verdict_ && step_ && (!runs_behind || waiting(call->kind) == 0); });
  raise_rewind();
  if (call->kind == Call::Kind::kMeet) ++era_;
  call->step = program_step();
  call->era = era_;
  call->is_done = false;
  call->error = nullptr;
  calls_.push_back(call);
  lock.unlock();
  for_work_.notify_all();
}

void Desk::await(const Call& call, const OnWait& on_wait) {
  Lock lock(mutex_);
  wait(lock, on_wait, [&] { return call.is_done; });
  if (call.error == rewind_) rewind_ = nullptr;
  if (call.error) std::rethrow_exception(call.error);
}

bool Desk::is_recent(const Call& call) const {
  const Lock lock(mutex_);
  return !verdict_ && call.era == era_ && program_step() <= call.step + 1;
}

// A worker's name ends in its rank.
void Desk::welcome(const wire::WelcomeT& welcome) {
  const int64_t rank = parse_integer(split(welcome.name, '-').back()).value_or(-1);
  if (rank < 0 || rank >= welcome.workers)
    throw InputError(
        "the job has all of its {}, and no place for {}; give each a rank of its own "
        "in MS_NODE_ID, from 0",
        counted(welcome.workers, "worker"), welcome.name);
  const Lock lock(mutex_);
  place_ = {static_cast<size_t>(rank), welcome.workers};
  for_program_.notify_all();
}

std::unique_ptr<roles::Work> Desk::make_work(roles::Assignment& assignment) {
  return make_lane_work(assignment, *this);
}

void Desk::check() const {
  if (is_leaving_) throw Error("its program has left without finishing");
}

void Desk::end(const roles::Verdict& verdict) {
  const Lock lock(mutex_);
  if (verdict_) return;
  verdict_ = verdict;
  for (const Held& call : calls_)
    call->is_done = verdict.finished() && call->kind == Call::Kind::kEnd;
  for_program_.notify_all();
}

const Declarations* Desk::declarations() {
  Lock lock(mutex_);
  for_work_.wait_for(lock, std::chrono::milliseconds(20),
                     [&] { return declarations_.has_value(); });
  return declarations_ ? &*declarations_ : nullptr;
}

Desk::Held Desk::first_call(double seconds) {
  Lock lock(mutex_);
  if (calls_.empty() && seconds > 0)
    for_work_.wait_for(lock, std::chrono::duration<double>(seconds));
  return calls_.empty() ? nullptr : calls_.front();
}

void Desk::complete(const Call* call, uint64_t step, std::exception_ptr error) {
  Lock lock(mutex_);
  step_ = step;
  if (call != nullptr) {
    calls_.front()->is_done = true;
    calls_.front()->error = std::move(error);
    calls_.pop_front();
  }
  lock.unlock();
  for_program_.notify_all();
}

void Desk::rewind(uint64_t step, const std::string& why) {
  const Lock lock(mutex_);
  step_ = step;
  ++era_;
  rewind_ = std::make_exception_ptr(Rewound(why));
  for (const Held& call : std::exchange(calls_, {})) {
    call->is_done = true;
    call->error = rewind_;
  }
  for_program_.notify_all();
}

}  // namespace flotilla::client
