// The pserver's state machine under a seeded network that reorders and repeats requests.
#include "ps/server.h"

#include "small_model.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using wire::Verb;

constexpr size_t kLanes = 5;
constexpr size_t kDense = 3;
const std::vector<uint64_t> kIds{11, 22};

class Harness {
 public:
  explicit Harness(bool synchronous)
      : server_(
            *store_, {kLanes, synchronous}, buffers_,
            [this](net::ConnectionId /*to*/, const net::Outgoing& reply) {
              replies.push_back(flatbuffers::GetRoot<wire::Reply>(reply.header.data())->finite());
            }) {
    for (const uint64_t id : kIds) row_of(*store_, 0, id);
    server_.open({"job"});
    deliver({.job_id = "job"});
  }

  void deliver(const wire::RequestT& request, const std::vector<float>& floats = {},
               net::ConnectionId from = 1) {
    net::Letter letter{from};
    const auto header = net::packed(request);
    letter.header = buffers_.take(header.size());
    std::ranges::copy(header, letter.header->data());
    const auto ids = std::as_bytes(std::span(kIds));
    letter.payload = buffers_.take(ids.size() + floats.size() * sizeof(float));
    std::ranges::copy(std::as_bytes(std::span(floats)),
                      std::ranges::copy(ids, letter.payload->data()).out);
    server_.handle(std::move(letter));
  }

  void push(uint64_t step, uint32_t lane, float scale = 1) {
    std::vector<float> floats = random_floats(step * kLanes + lane, 2 * kRowWidth + kDense);
    floats[0] *= scale;
    deliver({.verb = Verb::Push,
             .step = step,
             .lane = lane,
             .counts = {2},
             .examples = 4,
             .dense_lanes = 1},
            floats);
  }

  void pull(uint64_t step, net::ConnectionId from = 1) {
    deliver({.verb = Verb::Pull, .step = step, .counts = {2}}, {}, from);
  }

  std::vector<float> weights() { return weights_of(*store_, kIds); }

  const data::Ledger& ledger() const { return server_.ledger(); }
  uint64_t ticks() const { return store_->ticks(); }

  std::vector<bool> replies;  // Whether each said that all is finite.

 private:
  Layout layout_ = small_layout(kDense);
  std::unique_ptr<table::Store> store_ = small_store(layout_, {});
  net::BufferPool buffers_;
  ps::Server server_;
};

}  // namespace

TEST_CASE("synchronous steps give the same bits however pushes are reordered and repeated") {
  const auto train = [](uint64_t seed) {
    Harness harness(true);
    size_t requests = 0;
    for (uint64_t step = 0; step < 4; ++step) {
      const std::vector<float> before = harness.weights();
      for (uint64_t i = 0; i < kLanes; ++i) {
        REQUIRE(harness.replies.size() <= requests);
        const uint64_t luck = draw(seed, step * kLanes + i);
        const auto lane = static_cast<uint32_t>(permute(draw(seed, step), kLanes, i));
        for (uint64_t copy = 0; copy <= luck % 3; ++copy, ++requests) harness.push(step, lane);
        if (step > 0 && luck % 2 == 0) harness.push(step - 1, lane), ++requests;
      }
      REQUIRE(harness.replies.size() == requests);
      REQUIRE(harness.weights() == before);
      harness.pull(step + 1);
      ++requests;
      REQUIRE(harness.weights() != before);
    }
    return harness.weights();
  };
  for (uint64_t seed = 1; seed < 50; ++seed) {
    CAPTURE(seed);
    REQUIRE(train(seed) == train(0));
  }
}

TEST_CASE("no push is answered until every lane's is in") {
  Harness harness(true);
  for (uint32_t lane = 1; lane < kLanes; ++lane) harness.push(0, lane);
  CHECK(harness.replies.empty());
  CHECK_THROWS_AS(harness.pull(1), net::BadMessage);
  harness.push(0, 0);
  CHECK(harness.replies == std::vector<bool>(kLanes, true));
}

TEST_CASE("a gradient that is not finite is never applied") {
  const bool synchronous = GENERATE(true, false);
  Harness harness(synchronous);
  const std::vector<float> before = harness.weights();
  for (uint32_t lane = 0; lane < kLanes; ++lane) harness.push(0, lane, INFINITY);
  CHECK(harness.replies == std::vector<bool>(kLanes, false));
  if (synchronous) CHECK_THROWS_AS(harness.pull(1), net::BadMessage);
  CHECK(harness.weights() == before);
}

TEST_CASE("an asynchronous push is applied at once, and once") {
  Harness harness(false);
  const std::vector<float> before = harness.weights();
  harness.push(0, 3);
  const std::vector<float> after = harness.weights();
  CHECK(after != before);
  harness.push(0, 3);
  CHECK(harness.weights() == after);
  CHECK(harness.replies.size() == 2);
}

TEST_CASE("a merged push counts for each of its batches, and only once") {
  Harness harness(false);
  const auto push = [&](std::vector<uint64_t> parts) {
    harness.deliver(
        {.verb = Verb::Push, .counts = {2}, .dense_lanes = 1, .parts = std::move(parts)},
        random_floats(1, 2 * kRowWidth + kDense));
  };
  push({0, 0, 3, 12, 0, 0, 2, 0, 1, 4, 0, 0});
  const std::vector<float> after = harness.weights();
  push({0, 0, 3, 12, 0, 0, 2, 0, 1, 4, 0, 0});
  harness.push(2, 0);
  CHECK_THROWS_AS(push({0, 3, 1, 4, 0, 0, 2, 0, 1, 4, 0, 0}), net::BadMessage);
  CHECK_THROWS_AS(push({0, 2, 2, 8, 0, 0}), net::BadMessage);
  CHECK(harness.weights() == after);
  harness.push(3, 0);
  CHECK(harness.weights() != after);
}

TEST_CASE("a host that had a merge agrees with one that had its batches one by one") {
  Harness merged(false);
  Harness single(false);
  merged.deliver(
      {.verb = Verb::Push, .counts = {2}, .dense_lanes = 1, .parts = {1, 0, 3, 12, 0, 0}},
      random_floats(1, 2 * kRowWidth + kDense));
  for (uint64_t step = 0; step < 3; ++step) single.push(step, 1);
  CHECK(merged.ledger().agrees_with(single.ledger()));
  CHECK(merged.ticks() == single.ticks());
}

TEST_CASE("norms out of turn, and a request that lacks its frames, are refused") {
  Harness harness(true);
  CHECK_THROWS_AS(harness.deliver({.verb = Verb::Measure}), net::BadMessage);
  CHECK_THROWS_AS(harness.deliver({.verb = Verb::Pull, .counts = {2}, .split_bytes = 16}),
                  net::BadMessage);
  CHECK_THROWS_AS(harness.deliver({.verb = Verb::Frame, .split_bytes = 16}), net::BadMessage);
}

TEST_CASE("a request of another job, or of the wrong size, is refused") {
  Harness harness(false);
  CHECK_THROWS_AS(harness.deliver({.job_id = "other"}, {}, 2), net::BadMessage);
  CHECK_THROWS_AS(harness.pull(0, 2), net::BadMessage);
  CHECK_THROWS_AS(harness.deliver({.verb = Verb::Pull, .counts = {3}}), net::BadMessage);
  CHECK_THROWS_AS(harness.deliver({.verb = Verb::Pull, .counts = {}}), net::BadMessage);
  CHECK_THROWS_AS(harness.push(0, kLanes), net::BadMessage);
}

}  // namespace flotilla::testing
