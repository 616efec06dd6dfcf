// Where a program's calls meet the node that runs beside it.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "roles/node/work.h"

namespace flotilla::client {

// It owns its arguments and results, so the program may stop waiting at any time.
struct Call {
  enum class Kind { kPull, kPrefetch, kPush, kMeet, kEnd };

  Kind kind = Kind::kPull;
  std::vector<Item> items;  // For each id. The column is its table.
  std::vector<uint64_t> ids;
  // A push has a gradient for each id in turn. A pull gets distinct rows, and each id's place.
  Buffer<float> rows;
  std::vector<uint32_t> places;
  Buffer<float> dense;  // As the layout has it.
  bool wants_dense = false;
  bool creates = false;
  wire::MeetT meeting;

  // The desk's mutex guards the rest.
  uint64_t step = 0;  // The program's, when it was posted.
  uint64_t era = 0;
  bool is_done = false;
  std::exception_ptr error;
};

// What a program has declared.
struct Declarations {
  config::Value entries = config::Value::list();
  std::map<size_t, std::vector<float>> first_values;  // By parameter.
};

class Desk final : public roles::Guest {
 public:
  using Held = std::shared_ptr<Call>;
  using OnWait = std::function<void()>;

  // For the program. Each wait throws once the node has ended.
  // The rank, and the number of workers.
  std::pair<size_t, size_t> await_place(const OnWait& on_wait);
  void seal(Declarations declarations);
  uint64_t await_step(const OnWait& on_wait);
  // A push or a prefetch waits for the one before, and no longer.
  void post(const Held& call, const OnWait& on_wait);
  void await(const Call& call, const OnWait& on_wait);
  // Whether at most one push, and no meeting or rewind, has followed the call.
  bool is_recent(const Call& call) const;
  void leave() { is_leaving_ = true; }

  // For the node.
  void welcome(const wire::WelcomeT& welcome) override;
  std::unique_ptr<roles::Work> make_work(roles::Assignment& assignment) override;
  void check() const override;
  void end(const roles::Verdict& verdict) override;

  // For its work. The first two wait a moment at most, and are otherwise null.
  const Declarations* declarations();
  Held first_call(double seconds);
  // Of the first call, unless it is null. `step` is the lane's next.
  void complete(const Call* call, uint64_t step, std::exception_ptr error = nullptr);
  // Fails every call, or else the next.
  void rewind(uint64_t step, const std::string& why);

 private:
  using Lock = std::unique_lock<std::mutex>;
  template <class Condition>
  void wait(Lock& lock, const OnWait& on_wait, const Condition& condition);
  size_t waiting(Call::Kind kind) const;
  uint64_t program_step() const { return *step_ + waiting(Call::Kind::kPush); }
  void raise_rewind();

  std::atomic<bool> is_leaving_ = false;
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable for_program_;
  std::condition_variable for_work_;
  std::optional<std::pair<size_t, size_t>> place_;
  std::optional<Declarations> declarations_;
  std::deque<Held> calls_;
  std::optional<uint64_t> step_;
  uint64_t era_ = 0;  // Counts meetings and rewinds.
  std::exception_ptr rewind_;
  std::optional<roles::Verdict> verdict_;
};

}  // namespace flotilla::client
