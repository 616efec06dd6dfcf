// Snapshots and copies of a store that goes on training.
#include "table/sweep.h"

#include <numeric>

#include "small_model.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using table::Sweep;

const table::ShardSet kAll = table::ShardSet().set();
constexpr size_t kSweptIds = 60'000;  // A few pieces of them.

std::vector<uint64_t> swept_ids() {
  std::vector<uint64_t> ids(kSweptIds + 1000);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// A step of Adam on some rows, of which a few are new.
void take_step(table::Store& store, uint64_t seed, Sweep* sweep = nullptr) {
  constexpr uint32_t kCount = 3000;
  std::vector<uint64_t> ids;
  for (uint64_t i = 0; i < kCount; ++i) ids.push_back(permute(seed, kSweptIds + 1000, i));
  std::vector<float> rows = random_floats(seed, kCount * kRowWidth);
  std::vector<float> dense = random_floats(seed, store.dense().size());
  const table::LaneGradient gradient{0, {{&kCount, 1}, ids}, rows.data(), dense.data()};
  store.stage({&gradient, 1});
  if (sweep != nullptr) sweep->before_commit();
  store.commit(1);
}

std::unique_ptr<table::Store> trained_store(const Layout& layout, size_t threads) {
  auto store = small_store(layout, {}, {.threads = threads});
  store->edit_rows(0, std::span<const uint64_t>(swept_ids()).first(kSweptIds),
                   table::Store::Unknown::kCreateAlways, [](size_t, float*, table::Mark&) {});
  take_step(*store, 1);
  return store;
}

table::PieceSink into(table::PieceCodec& codec) {
  return [&codec](std::span<const std::byte> piece) {
    std::vector<std::byte> bytes(piece.begin(), piece.end());
    codec.absorb(table::Piece::view(bytes), kAll);
  };
}

// A further step shows the optimizers' state.
bool go_on_alike(table::Store& one, table::Store& other) {
  other.set_updates(one.updates());
  for (table::Store* store : {&one, &other}) take_step(*store, 99);
  return one.row_count() == other.row_count() &&
         weights_of(one, swept_ids()) == weights_of(other, swept_ids());
}

}  // namespace

TEST_CASE("a snapshot has the store as it was, whatever is trained meanwhile") {
  const Layout layout = small_layout(40'000);
  const auto store = trained_store(layout, GENERATE(1, 3));
  const auto restored = small_store(layout, {}, {.threads = 2});
  table::PieceCodec codec(*restored);
  Sweep sweep(*store, kAll, Sweep::Kind::kSnapshot, into(codec));
  for (uint64_t step = 2; sweep.advance(); ++step) take_step(*store, step, &sweep);
  REQUIRE(store->updates() > 3);
  CHECK(go_on_alike(*trained_store(layout, 1), *restored));
}

TEST_CASE("a copy catches up with what was trained meanwhile, and its last pass is short") {
  const Layout layout = small_layout(100);
  const auto store = trained_store(layout, 2);
  const auto copy = small_store(layout, {});
  table::PieceCodec codec(*copy);
  size_t bytes = 0;
  Sweep sweep(*store, kAll, Sweep::Kind::kCopy, [&](std::span<const std::byte> piece) {
    bytes += piece.size();
    into(codec)(piece);
  });
  for (uint64_t step = 2; sweep.advance(); ++step) take_step(*store, step, &sweep);
  const size_t first_pass = std::exchange(bytes, 0);
  for (sweep.rewind(true); sweep.advance();) {
  }
  CHECK(bytes < first_pass / 3);
  CHECK(go_on_alike(*store, *copy));
}

TEST_CASE("a store that drops shards keeps the others, and its new rows start afresh") {
  const Layout layout = small_layout(40'000);
  const auto store = trained_store(layout, 2);
  const auto whole = trained_store(layout, 1);
  table::ShardSet odd;
  for (size_t shard = 1; shard < table::kShards; shard += 2) odd.set(shard);
  store->hold(odd);
  REQUIRE(store->row_count() == whole->rows_in(odd));
  store->hold(kAll);
  const auto expected = small_store(layout, {});
  table::PieceCodec codec(*expected);
  for (Sweep sweep(*whole, odd, Sweep::Kind::kSnapshot, into(codec)); sweep.advance();) {
  }
  CHECK(go_on_alike(*store, *expected));
}

}  // namespace flotilla::testing
