// When the reducer starts its allreduces, seen by a fabric that only watches.
#include "collective/reducer.h"

#include "testing.h"

namespace flotilla::testing {
namespace {

using backend::Device;
using backend::Term;

// Each allreduce lingers until another is under way too, or for a moment.
class Watcher final : public backend::Fabric {
 public:
  std::unique_ptr<backend::Communicator> join(size_t /*number*/,
                                              std::vector<size_t> /*members*/) override {
    return std::make_unique<Lingering>(*this);
  }
  void abort() override {}

  void await_calls(size_t count) {
    std::unique_lock lock(mutex_);
    REQUIRE(changed_.wait_for(lock, std::chrono::seconds(60), [&] { return calls_ >= count; }));
  }

  std::chrono::milliseconds moment{30};
  size_t most_at_once = 0;

 private:
  struct Lingering final : backend::Communicator {
    explicit Lingering(Watcher& watcher) : owner(watcher) {}
    void allreduce(const Device& /*queue*/, std::span<const Term> /*terms*/,
                   size_t /*count*/) override {
      std::unique_lock lock(owner.mutex_);
      ++owner.calls_;
      owner.most_at_once = std::max(owner.most_at_once, ++owner.open_);
      owner.changed_.notify_all();
      owner.changed_.wait_for(lock, owner.moment, [&] { return owner.most_at_once > 1; });
      --owner.open_;
    }
    size_t rank() const override { return 0; }
    size_t size() const override { return 2; }
    std::span<const Term> reduce(const Device&, std::span<const Term>, size_t) override {
      return {};
    }
    void broadcast(const Device&, std::span<std::byte>, size_t) override {}
    void allgather(const Device&, std::span<std::byte>) override {}
    void send(const Device&, std::span<const std::byte>, size_t) override {}
    void receive(const Device&, std::span<std::byte>, size_t) override {}
    void confirm(const Device&) override {}
    uint64_t bytes_sent() const override { return 0; }
    Watcher& owner;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t calls_ = 0;
  size_t open_ = 0;
};

}  // namespace

TEST_CASE("a bucket leaves before the next is complete, and only unsynchronised ones overlap",
          "[effect_of sync_nccl_allreduce]") {
  const bool one_at_a_time = GENERATE(true, false);
  Layout layout;
  for (const char* name : {"a", "b"})
    layout.parameters[layout.add_dense(name, {16}, {})].home = Home::kWorkers;
  Watcher fabric;
  if (!one_at_a_time) fabric.moment = std::chrono::seconds(60);
  Pulse pulse;
  const Device& device = backend::cpu_device();
  collective::Reducer reducer(layout, {.channels = 2, .one_at_a_time = one_at_a_time}, fabric,
                              device, 0, 2, pulse);
  std::vector<float> values(layout.dense_size);
  const Term gradient{0, 1, values.data()};
  const collective::Reducer::Reduced ignore = [](const Device&, size_t) {};
  const data::Account account{20'000'001, 4097, 0xFEDCBA987654};
  reducer.begin({&gradient, 1}, account, ignore);
  reducer.completed(0, device);
  fabric.await_calls(2);
  reducer.completed(1, device);
  CHECK(reducer.finish() == account);
  CHECK(reducer.buckets()[0].offset == 16);
  CHECK(fabric.most_at_once == (one_at_a_time ? 1 : 2));
}

}  // namespace flotilla::testing
