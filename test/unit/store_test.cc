#include <map>
#include <numeric>

#include "cluster/placement.h"
#include "ps/key_plan.h"
#include "small_model.h"
#include "table/sum_order.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

// A gradient and the memory that it points to.
struct Gradient {
  Gradient(size_t lane, std::vector<uint64_t> distinct, size_t dense_size, uint64_t seed)
      : ids(std::move(distinct)),
        count(static_cast<uint32_t>(ids.size())),
        rows(random_floats(seed, ids.size() * kRowWidth)),
        dense(random_floats(seed + 1, dense_size)),
        view{lane, {{&count, 1}, ids}, rows.data(), dense.data()} {}

  std::vector<uint64_t> ids;
  uint32_t count;
  std::vector<float> rows;
  std::vector<float> dense;
  table::LaneGradient view;
};

struct Addend {
  size_t lane;
  std::string sum;
};

Addend add_up(std::vector<Addend> terms) {
  table::sum_in_tree_order(std::span(terms), [](Addend& into, const Addend& from) {
    into.sum = fmt::format("({}+{})", into.sum, from.sum);
  });
  return terms[0];
}

std::vector<Addend> leaves(size_t first, size_t end) {
  std::vector<Addend> terms;
  for (size_t lane = first; lane < end; ++lane) terms.push_back({lane, std::to_string(lane)});
  return terms;
}

}  // namespace

TEST_CASE("the order of sums does not depend on which worker has which lanes") {
  CHECK(add_up(leaves(0, 7)).sum == "(((0+1)+(2+3))+((4+5)+6))");
  for (size_t lanes = 1; lanes <= 20; ++lanes) {
    for (size_t workers = 1; workers <= lanes + 1; ++workers) {
      std::vector<Addend> sent;
      for (size_t rank = 0; rank < workers; ++rank) {
        const auto range = cluster::LaneRange::of_worker(rank, workers, lanes);
        for (size_t first = range.first, size = 0; first < range.end; first += size) {
          size = table::subtree_size(first, range.end, lanes);
          sent.push_back(add_up(leaves(first, first + size)));
        }
      }
      REQUIRE(add_up(sent).sum == add_up(leaves(0, lanes)).sum);
    }
  }
}

TEST_CASE("a table grows, and every row keeps its place and its values") {
  const Layout layout = small_layout(1);
  const auto store = small_store(layout, {});
  std::vector<float*> rows;
  for (uint64_t id = 0; id < 100'000; ++id) {
    rows.push_back(row_of(*store, 0, id << 32));
    const float* state = rows.back() + kRowWidth;
    if (std::any_of(state, state + 2 * kRowWidth, [](float x) { return x != 0; })) FAIL(id);
    rows.back()[0] = static_cast<float>(id);
  }
  CHECK(store->row_count() == rows.size());
  for (uint64_t id = 0; id < rows.size(); ++id) {
    if (row_of(*store, 0, id << 32) != rows[id] || rows[id][0] != static_cast<float>(id)) FAIL(id);
  }
}

TEST_CASE("a row's first value follows from the seed and the id alone") {
  const Layout layout = small_layout(1);
  const auto first = [&](uint64_t seed, uint64_t earlier_id) {
    const auto store = small_store(layout, {}, {.seed = seed});
    row_of(*store, 0, earlier_id);
    return *row_of(*store, 0, 42);
  };
  CHECK(first(1, 7) == first(1, 8));
  CHECK(first(1, 7) != first(2, 7));
}

TEST_CASE("a step applies the mean gradient to touched rows, and only when it commits") {
  const Layout layout = small_layout(1);
  const auto store = small_store(layout, {.rule = optim::Rule::kMomentum, .learning_rate = 1});
  for (const uint64_t id : {1, 2}) row_of(*store, 0, id);
  const std::vector<float> before = weights_of(*store, {1, 2});
  Gradient a(0, {1, 2}, 1, 10);
  Gradient b(1, {2}, 1, 20);
  const float expected = before[1 + kRowWidth] - (a.rows[kRowWidth] + b.rows[0]) / 8;
  REQUIRE(store->stage(std::vector{a.view, b.view}));
  CHECK(weights_of(*store, {1, 2}) == before);
  store->commit(8);
  CHECK(near(*row_of(*store, 0, 2), expected));

  const float untouched = *row_of(*store, 0, 1);
  store->stage({&b.view, 1});
  store->commit(8);
  CHECK(*row_of(*store, 0, 1) == untouched);
}

TEST_CASE("a store's threads do not change its bits") {
  const Layout layout = small_layout(2 * table::kBlockFloats + 5);
  std::vector<uint64_t> ids(600);
  std::iota(ids.begin(), ids.end(), 0);
  const auto train = [&](size_t threads) {
    const auto store = small_store(layout, {}, {.threads = threads});
    for (uint64_t step = 0; step < 3; ++step) {
      Gradient a(0, ids, store->dense().size(), 10 * step);
      Gradient b(1, {ids.rbegin(), ids.rbegin() + 300}, store->dense().size(), 10 * step + 2);
      Gradient c(2, {ids.begin() + 200, ids.end()}, store->dense().size(), 10 * step + 4);
      store->stage(std::vector{a.view, b.view, c.view});
      store->commit(9);
    }
    return weights_of(*store, ids);
  };
  CHECK((train(1) == train(3)));
}

TEST_CASE("a key plan sends each id once, to its pserver, and finds each cell's row") {
  const Layout layout = small_layout(1);
  const auto shards = cluster::ShardMap::even(3);
  std::vector<uint64_t> ids;
  std::vector<uint8_t> present;
  for (uint64_t i = 0; i < 500; ++i) {
    ids.push_back(i % 50);
    present.push_back(i % 7 == 0 ? 0 : 1);
  }
  ps::KeyPlan plan(layout, shards);
  plan.build(ids.size(), ids.data(), present.data());
  std::map<size_t, uint64_t> id_at;
  for (size_t server = 0; server < 3; ++server) {
    size_t place = plan.rows_start(server);
    for (const uint64_t id : plan.keys(server).ids) {
      CHECK(shards.shards_of(server)[table::shard_of(id)]);
      id_at[std::exchange(place, place + kRowWidth)] = id;
    }
  }
  CHECK(id_at.size() == 50);
  for (size_t i = 0; i < ids.size(); ++i) {
    REQUIRE((present[i] != 0 ? id_at.at(plan.places()[i]) == ids[i] : plan.places()[i] == 0));
  }
}

TEST_CASE("dense weights that are on loan stay as they were, and steps go on") {
  const Layout layout = small_layout(40'000);
  const auto lender = small_store(layout, {});
  const auto plain = small_store(layout, {});
  std::vector<Loans::Loan> loans;
  for (uint64_t step = 0; step < 6; ++step) {
    const std::span<const float> lent = lender->dense().weights();
    const std::vector<float> before(lent.begin(), lent.end());
    if (step % 3 == 0) loans.clear();
    loans.push_back(lender->dense().lend());
    for (table::Store* store : {lender.get(), plain.get()}) {
      const Gradient gradient(0, {}, store->dense().size(), step);
      REQUIRE(store->stage({&gradient.view, 1}));
      store->commit(1);
    }
    CHECK(std::ranges::equal(lent, before));
    CHECK(!std::ranges::equal(lender->dense().weights(), before));
    CHECK(std::ranges::equal(lender->dense().weights(), plain->dense().weights()));
  }
}

}  // namespace flotilla::testing
