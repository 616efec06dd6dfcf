// Rows that come, go, shrink to 16 bits and move to disk, while snapshots and copies are taken.
#include <map>
#include <set>

#include "small_model.h"
#include "table/spill_database.h"
#include "table/sweep.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using backend::Precision;
using table::Store;

constexpr uint64_t kLivingIds = 6000;
constexpr uint64_t kPeriodSteps = 5;
const table::ShardSet kEveryShard = ~table::ShardSet();

struct Living {
  // With `spill`, memory has room for a few hundred rows.
  Living(const table::Policy& policy, size_t threads, const Scratch* spill = nullptr) {
    layout.tables[0].has_counts = policy.has_counts();
    layout.tables[0].width += policy.has_counts() ? kCountFloats : 0;
    Store::Options options{.threads = threads, .policies = {policy}, .tracks_changes = true};
    const auto room = [this] { return 40'000 - static_cast<int64_t>(store->bytes()); };
    if (spill != nullptr) options.spill = table::Spill::open({*spill / "spill", 1 << 20, room});
    store = small_store(layout, {}, options);
    codec.emplace(*store);
  }

  // Low ids come most often, and all of them drift.
  void step(const std::vector<table::Sweep*>& sweeps = {}) {
    const uint64_t number = store->updates();
    std::set<uint64_t> distinct;
    for (uint64_t i = 0; i < 400; ++i)
      distinct.insert(20 * number + draw(number, i) % (1 + draw(~number, i) % kLivingIds));
    const std::vector<uint64_t> ids(distinct.begin(), distinct.end());
    const auto count = static_cast<uint32_t>(ids.size());
    const size_t width = layout.tables[0].width;
    std::vector<float> rows(ids.size() * width);
    std::vector<float*> found(ids.size());
    store->expect({{&count, 1}, ids});
    store->read_rows({{&count, 1}, ids}, Store::Unknown::kCreate, rows.data(), found.data());
    const uint64_t moves = store->moves();
    if (number % 2 == 0) store->relieve();
    const std::vector<float> noise = random_floats(number, rows.size());
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = i % width < kRowWidth
                    ? rows[i] + noise[i]
                    : static_cast<float>(i % width == kRowWidth || noise[i] > 0.5);
    std::vector<float> dense(store->dense().size());
    const table::LaneGradient gradient{
        0, {{&count, 1}, ids}, rows.data(), dense.data(), found.data(), moves};
    store->stage({&gradient, 1});
    for (table::Sweep* sweep : sweeps) sweep->before_commit();
    store->commit(1);
    if (store->updates() % kPeriodSteps == 0) store->shrink();
    store->relieve();
  }

  table::PieceSink sink() {
    return [this](std::span<const std::byte> piece) {
      std::vector<std::byte> bytes(piece.begin(), piece.end());
      codec->absorb(table::Piece::view(bytes), kEveryShard);
    };
  }

  // The bits of every row and candidate, with their periods.
  std::map<uint64_t, std::string> contents() const {
    std::map<uint64_t, std::string> all;
    const auto note = [&](std::span<const std::byte> bytes) {
      std::vector<std::byte> copy(bytes.begin(), bytes.end());
      const table::Piece piece = table::Piece::view(copy);
      for (size_t i = 0; i < piece.ids.size(); ++i) {
        const auto row =
            std::as_bytes(piece.values.subspan(i * piece.header.floats, piece.header.floats));
        const bool is_new =
            all.try_emplace(piece.ids[i], reinterpret_cast<const char*>(row.data()), row.size())
                .second;
        if (!is_new) FAIL("an id is there twice");
      }
    };
    for (table::Sweep sweep(*store, kEveryShard, table::Sweep::Kind::kSnapshot, note);
         sweep.advance();)
      continue;
    return all;
  }

  Layout layout = small_layout(10);
  std::unique_ptr<Store> store;
  std::optional<table::PieceCodec> codec;
};

table::Policy some_policy() {
  return GENERATE(table::Policy(), table::Policy{.admit_after = 2, .max_age = 2},
                  table::Policy{.admit_probability = 0.5, .min_score = 0.3, .decay = 0.7},
                  table::Policy{.admit_after = 3, .max_rows = 512, .precision = Precision::kFp16});
}

}  // namespace

TEST_CASE("spilled files are merged even if no two overlap") {
  const Scratch scratch;
  const auto database = table::SpillDatabase::open(scratch / "rows", 1 << 20);
  const std::vector<float> value{1};
  for (uint64_t hash = 0; hash < 300; ++hash) {
    const table::SpillDatabase::Change change{{0, hash}, value};
    REQUIRE(database->write({&change, 1}).empty());
  }
  CHECK(std::distance(std::filesystem::directory_iterator(scratch / "rows"), {}) < 150);
}

TEST_CASE("an index finds what is left, whatever has been erased") {
  table::Arena arena;
  table::RowIndex index(1, arena);
  std::set<uint64_t> there;
  for (uint64_t round = 0; round < 40; ++round) {
    for (uint64_t i = 0; i < 900; ++i) {
      if (const uint64_t id = draw(round, i) % 5000; there.insert(id).second)
        *index.insert(id, mix(id)) += static_cast<float>(id);
    }
    std::vector<uint32_t> leaving;
    for (uint32_t number = 0; number < index.size(); ++number) {
      if (draw(~round, number) % 4 != 0) continue;
      leaving.push_back(number);
      there.erase(table::RowIndex::id_of(index.row(number)));
    }
    index.erase(leaving);
    index.trim();
    size_t wrong = 0;
    for (uint64_t id = 0; id < 5000; ++id) {
      const float* row = index.find(id, mix(id));
      wrong +=
          (row != nullptr ? *row == static_cast<float>(id) : false) != there.contains(id) ? 1 : 0;
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("narrow rows are right on average, and keep what they can hold") {
  const table::RowFormat format{1, 2, false, false, GENERATE(Precision::kBf16, Precision::kFp16)};
  const float value = GENERATE(0.1F, -3.3e-6F, 1234.567F, 1e-9F);
  const std::array wide{value, value * value};
  constexpr uint64_t kDraws = 200'000;
  std::array<double, 2> sums{};
  std::array<float, 2> back{};
  std::array<float, 2> again{};
  float row = 0;
  for (uint64_t seed = 0; seed < kDraws; ++seed) {
    format.narrow(wide.data(), seed, &row);
    format.widen(&row, 2, back.data());
    sums = {sums[0] + back[0] / kDraws, sums[1] + back[1] / kDraws};
  }
  CHECK(near(sums[0] / value, 1, value == 1e-9F ? 0.05 : 1e-4));
  CHECK(near(sums[1] / wide[1], 1, 1e-4));
  format.narrow(back.data(), 1, &row);
  format.widen(&row, 2, again.data());
  CHECK(again == back);
}

TEST_CASE("neither threads nor a spill change what a table holds") {
  const Scratch scratch;
  const table::Policy policy = some_policy();
  Living plain(policy, 1);
  Living spilling(policy, 3, &scratch);
  for (int step = 0; step < 42; ++step) {
    plain.step();
    spilling.step();
  }
  const table::TableFigures figures = spilling.store->figures(0, kEveryShard);
  CHECK(figures.spilled_rows > 0);
  CHECK(figures.rows == figures.admissions - figures.evictions);
  CHECK((figures.evictions > 0) == policy.expires());
  CHECK((spilling.contents() == plain.contents()));
}

TEST_CASE("a base and its deltas give each cut, though training and eviction go on") {
  const Scratch scratch;
  const table::Policy policy = some_policy();
  Living trained(policy, 2, GENERATE(true, false) ? &scratch : nullptr);
  Living restored(policy, 1, &scratch);
  for (int cut = 0; cut < 4; ++cut) {
    for (int step = 0; step < 7; ++step) trained.step();
    const auto expected = trained.contents();
    std::optional<table::Changes> changes = trained.store->take_changes();
    REQUIRE(changes.has_value() == (cut > 0));
    table::Sweep sweep(*trained.store, kEveryShard, table::Sweep::Kind::kSnapshot, restored.sink(),
                       std::move(changes));
    do {
      trained.step({&sweep});
    } while (sweep.advance());
    REQUIRE((restored.contents() == expected));
  }
}

TEST_CASE("a copy catches up with rows that were admitted, expired and evicted meanwhile") {
  const Scratch scratch;
  const table::Policy policy = some_policy();
  Living trained(policy, 2, GENERATE(true, false) ? &scratch : nullptr);
  Living copy(policy, 3, &scratch);
  for (int step = 0; step < 12; ++step) trained.step();
  table::Sweep sweep(*trained.store, kEveryShard, table::Sweep::Kind::kCopy, copy.sink());
  for (int step = 0; step < 24; ++step) {
    if (!sweep.advance()) sweep.rewind(false);
    if (step == 15) sweep.restart();
    trained.step({&sweep});
  }
  for (sweep.rewind(true); sweep.advance();) continue;
  CHECK((copy.contents() == trained.contents()));
}

}  // namespace flotilla::testing
