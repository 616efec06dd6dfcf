#include "data/order.h"

#include <algorithm>
#include <numeric>

#include "data/ledger.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using data::Order;
using data::Split;

std::vector<uint64_t> epoch_of(const Order& order, uint64_t epoch) {
  std::vector<uint64_t> all;
  std::vector<uint64_t> rows;
  std::vector<uint32_t> sequence;
  for (uint64_t step = 0; step < order.steps_per_epoch(); step += order.steps_per_window()) {
    const uint64_t steps = std::min(order.steps_per_window(), order.steps_per_epoch() - step);
    for (uint64_t lane = 0; lane < order.lanes(); ++lane) {
      order.deal(epoch, step / order.steps_per_window(), lane, rows, sequence);
      REQUIRE(rows.size() <= steps * order.batch_size());
      for (const uint32_t at : sequence) all.push_back(rows[at]);
    }
  }
  return all;
}

}  // namespace

TEST_CASE("an epoch and its holdout cover every row exactly once") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const uint64_t rows = draw(seed, 0) % 3000;
    const double holdout = seed % 2 == 0 ? 0 : unit_interval(draw(seed, 1));
    const Order::Options options{1 + draw(seed, 2) % 7, 1 + draw(seed, 3) % 100,
                                 seed % 3 == 0 ? 0 : draw(seed, 4) % 1000, seed};
    CAPTURE(seed);
    std::vector<uint64_t> units;
    for (uint64_t row = 0; seed % 5 < 2 && row < rows; row += 1 + draw(seed, row) % 700)
      units.push_back(row);
    std::vector<uint64_t> all = epoch_of({Split(rows, holdout, seed), options, units}, 1);
    const auto held = epoch_of({Split(rows, holdout, seed, Split::Side::kHeld), options, units}, 0);
    CHECK(std::abs(static_cast<double>(held.size()) - holdout * static_cast<double>(rows)) <= 0.5);
    all.insert(all.end(), held.begin(), held.end());
    std::sort(all.begin(), all.end());
    std::vector<uint64_t> expected(rows);
    std::iota(expected.begin(), expected.end(), 0);
    REQUIRE((all == expected));
  }
}

TEST_CASE("shuffling follows the seed and the epoch, and reaches across the file") {
  const auto shuffled = [](uint64_t seed, uint64_t epoch) {
    return epoch_of({Split(100'000), {2, 64, 8192, seed}}, epoch);
  };
  const std::vector<uint64_t> rows = shuffled(1, 0);
  CHECK((rows == shuffled(1, 0)));
  CHECK((rows != shuffled(2, 0)));
  CHECK((rows != shuffled(1, 1)));
  const auto [least, most] = std::minmax_element(rows.begin(), rows.begin() + 64);
  CHECK(*most - *least > 50'000);

  const std::vector<uint64_t> plain = epoch_of({Split(1000), {3, 10}}, 1);
  CHECK(std::is_sorted(plain.begin(), plain.end()));
}

TEST_CASE("a ledger balances only if each of its batches was applied once") {
  const data::Order order(data::Split(1000, 0.1, 3), {2, 16, 64, 3});
  data::Ledger ledger = data::Ledger::empty(2);
  std::vector<uint64_t> rows;
  std::vector<uint32_t> sequence;
  const auto apply = [&](size_t lane, uint64_t step) {
    const uint64_t epoch = step / order.steps_per_epoch();
    const uint64_t batch = step % order.steps_per_epoch();
    order.deal(epoch, batch / 4, lane, rows, sequence);
    for (size_t i = batch % 4 * 16; i < std::min(rows.size(), batch % 4 * 16 + 16); ++i) {
      ledger.lanes[lane].account.add_row(epoch, rows[sequence[i]]);
      ++ledger.lanes[lane].account.examples;
    }
    ++ledger.lanes[lane].batches;
  };
  for (uint64_t step = 0; step < order.steps_per_epoch() + 2; ++step) {
    apply(0, step);
    apply(1, step);
  }
  apply(1, ledger.lanes[1].batches);
  CHECK(data::audit(ledger, order).whole_epochs == 1);
  CHECK(data::audit(ledger, order).further_rows == 5 * 16);
  apply(0, ledger.lanes[0].batches - 1);
  CHECK_THROWS_AS(data::audit(ledger, order), InputError);
}

}  // namespace flotilla::testing
