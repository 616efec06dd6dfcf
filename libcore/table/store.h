#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/device.h"
#include "base/team.h"
#include "optim/program.h"
#include "table/dense_store.h"
#include "table/policy.h"
#include "table/row_format.h"
#include "table/row_index.h"
#include "table/shards.h"
#include "table/spill.h"
#include "tensor/buffer.h"

namespace flotilla::table {

// Distinct ids, table after table, and so on again for any further groups. Their rows travel in the
// same order, with no gaps.
struct Keys {
  std::span<const uint32_t> counts;  // For each group and table.
  std::span<const uint64_t> ids;
  bool whole = false;  // Whether the rows travel with their optimizers' state.
};

// One lane's gradient. Summing overwrites it.
struct LaneGradient {
  size_t lane = 0;
  Keys keys;
  float* rows = nullptr;
  float* dense = nullptr;  // The store's blocks in order, or null if an earlier lane's has them.
  float* const* found = nullptr;  // If not null, what `read_rows` found for these very keys.
  uint64_t moves = 0;             // As of then. If rows have moved since, they are found again.
};

// What has happened to a store since the save before.
struct Changes {
  uint8_t save = 0;                            // The rows with this mark have changed.
  std::vector<std::vector<uint64_t>> removed;  // For each table. Some may have come back.
};

// Of one table, in some shards. The last four count from the store's start.
struct TableFigures {
  uint64_t rows = 0;
  uint64_t bytes = 0;  // In memory, with the candidates.
  uint64_t spilled_rows = 0;
  uint64_t admissions = 0;
  uint64_t evictions = 0;
  uint64_t lookups = 0;  // In all its shards.
  uint64_t hits = 0;     // Those that found a row in memory.
};

// The parameters in a set of shards, with their optimizers' state.
//
// One thread calls it at a time. Inside, each thread of a team works on shards and blocks of its
// own, so there are no locks, and the result does not depend on the number of threads. store.cc
// finds rows and sums gradients, store_update.cc changes weights, store_life.cc admits and expires
// rows, and store_tiers.cc moves them between memory and disk.
//
// A thread has an index for each table, and after those one for the candidates of each table that
// admits by count. A candidate is an id and a mark.
class Store {
 public:
  struct Options {
    ShardSet shards = ShardSet().set();
    std::vector<optim::Optimizer> optimizers;  // For each parameter; none if it never trains.
    uint64_t seed = 0;
    size_t threads = 1;
    std::optional<Home> home;      // If set, it holds no other parameters.
    bool fuses_updates = false;    // Each thread updates its dense blocks in one call.
    std::vector<Policy> policies;  // For each table, or none.
    bool tracks_changes = false;   // For `take_changes`, and for the rows of a period.
    std::shared_ptr<Spill> spill;
    std::function<void()> beat = [] {};  // It is called now and then during long work.
    // It is called after rows have been put into a table, and may throw.
    std::function<void(size_t table)> on_filling = [](size_t) {};
  };
  // What becomes of an id that has no row.
  enum class Unknown {
    kCreate,  // If it is admitted. Until then it reads as zeros.
    kZeros,
    kCreateBlank,
    kCreateAlways,  // For what is loaded from another model.
  };
  // It is told of the rows that go or move. Only a sweep is one.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    // Before `RowIndex::erase`.
    virtual void before_erasing(size_t thread, size_t index, std::span<const uint32_t> numbers) = 0;
    virtual void removed(size_t table, uint64_t id) = 0;
  };

  Store(const Layout& layout, Options options, const backend::HostDevice& device);

  const Layout& layout() const { return layout_; }
  const ShardSet& shards() const { return options_.shards; }
  const backend::HostDevice& device() const { return device_; }
  bool has_tables() const { return !options_.home || layout_.has_tables(*options_.home); }

  DenseStore& dense() { return dense_; }

  // Takes up the shards that it lacks, with their first values, and drops all others. Rows move.
  void hold(const ShardSet& shards);
  void drop_rows();
  // Lets rows of these shards in as well, until the next `hold`.
  void admit(const ShardSet& shards);
  bool would_drop(const ShardSet& held) const { return (admitted_ & ~held).any(); }

  // How many floats the rows of so many ids of each table are.
  size_t row_floats(std::span<const uint32_t> counts, bool whole = false) const;
  size_t row_width(size_t table, bool whole) const {
    return whole ? formats_[table].whole : formats_[table].width;
  }
  // Unless `found` is null it gets each id's row, which spares `stage` a second search. Rows beyond
  // the first `out_floats` are only found.
  void read_rows(const Keys& keys, Unknown unknown, float* out, float** found = nullptr,
                 size_t out_floats = SIZE_MAX);
  // Rises whenever a row moves.
  uint64_t moves() const { return moves_; }
  // Calls `edit(position, wide row, mark)` for each id, whose row is created if there is none.
  void edit_rows(size_t table, std::span<const uint64_t> ids, Unknown unknown,
                 const std::function<void(size_t, float*, Mark&)>& edit);
  // Makes an id a candidate, if its table has any.
  void put_candidates(size_t table, std::span<const uint64_t> ids, std::span<const Mark> marks);
  void remove(size_t table, std::span<const uint64_t> ids);
  // The sparse parameters whose new rows are zeros, whatever their initializers say.
  const std::vector<uint64_t>& zeroed() const { return zeroed_; }
  void set_zeroed(std::span<const uint64_t> parameters);
  size_t row_count(size_t table, const ShardSet& shards = ShardSet().set()) const;
  size_t row_count() const { return rows_in(admitted_); }
  size_t rows_in(const ShardSet& shards) const;
  // Of the weights and the state that are in memory, and those rows' ids.
  uint64_t bytes() const;
  // Where in a row a sparse parameter's state lies: each plane, and then any number for the row.
  const std::vector<Run>& state_runs(size_t parameter) const { return state_runs_[parameter]; }
  const optim::Program& program() const { return program_; }
  TableFigures figures(size_t table, const ShardSet& shards) const;

  size_t threads() const { return members_.size(); }
  size_t indexes() const { return formats_.size(); }
  const RowIndex& index(size_t thread, size_t number) const {
    return members_[thread].tables[number];
  }
  const RowFormat& format(size_t index) const { return formats_[index]; }
  size_t table_of(size_t index) const { return tables_of_[index]; }
  Spill* spill() const { return options_.spill.get(); }
  // The index to which a record of a table's belongs.
  size_t index_of(size_t table, Spill::Record record) const;
  // Copies an id's record from either tier. False if it has none.
  bool peek(size_t table, uint64_t id, std::vector<float>& record) const;
  // Calls `visit(id, wide row)` for each row of a table in some shards, or for those last seen in
  // one period. The order lasts until a row is created or moves.
  void for_each_row(size_t table, const std::function<void(uint64_t, const float*)>& visit,
                    const ShardSet& shards = ShardSet().set(),
                    std::optional<uint64_t> period = std::nullopt) const;
  void watch(Watcher& watcher) { watchers_.push_back(&watcher); }
  void unwatch(Watcher& watcher) { std::erase(watchers_, &watcher); }

  // With a spill: starts to read those of the keys that are not in memory.
  void expect(const Keys& keys);
  // Moves cold rows to the spill if memory is short, unless a step is staged.
  void relieve();

  uint64_t period() const { return period_; }
  void set_period(uint64_t period) { period_ = period; }
  // Ends the period, and removes what has expired.
  void shrink();
  // For each table, the rows that the end of that period removed. Null if they are not known.
  const std::vector<std::vector<uint64_t>>* expired_in(uint64_t period) const;
  // Begins a save. Unset if they are not known, as after a change of shards.
  std::optional<Changes> take_changes();

  // Sums the gradients, whose lanes rise, in tree order, and says whether the sum is finite. No
  // weight changes. The gradients must last until `commit`.
  bool stage(std::span<const LaneGradient> gradients);
  // Applies what was staged, as the gradient of a loss summed over `examples` rows. Every norm is
  // taken over what is in this store.
  void commit(double examples, const optim::Position& position = {});
  // The same in parts, for norms that span stores: `begin`, `measure` and `settle` for each stage,
  // and `apply`. Only `apply` changes a weight.
  void begin(double examples, const optim::Position& position);
  const optim::Sums& measure(optim::Stage stage, const ShardSet& shards);
  void settle(optim::Stage stage, const optim::Sums& totals) { program_.settle(stage, totals); }
  void apply();
  // In place of `commit`, for whole rows and blocks that hold a change of the weights and a new
  // state. It adds a share of the change, and moves the state that share of the way.
  void blend(float share);
  bool is_staged() const { return staged_dense_ != nullptr; }
  void unstage() { staged_dense_ = nullptr; }
  // Calls `visit(id)` for what `commit` is about to change in an index.
  template <class Visit>
  void for_staged(size_t thread, size_t index, const Visit& visit) const {
    const Member& own = members_[thread];
    if (index < own.staged.size()) {
      for (const backend::RowPair row : own.staged[index]) visit(RowIndex::id_of(row.target));
      return;
    }
    for (const Stranger& each : own.strangers) {
      if (each.table == tables_of_[index]) visit(each.id);
    }
  }
  // How often the optimizers have run.
  uint64_t updates() const { return commits_; }
  uint64_t dense_update_calls() const;
  void set_updates(uint64_t count) { commits_ = count; }
  // The time of model averaging, on which all stores must agree. It is `updates` unless it is set.
  uint64_t ticks() const { return ticks_.value_or(commits_); }
  void set_ticks(uint64_t count) { ticks_ = count; }

 private:
  static constexpr size_t kRowsAhead = 24;  // How far ahead of their use rows are fetched.

  // Neighbouring parameters of a row that have the same optimizer are updated as one.
  struct RowRun {
    size_t parameter;
    backend::Segment segment;
  };
  struct Term {
    size_t lane;
    float* gradient;
    float* row = nullptr;
    uint32_t next = 0;  // The position of the next term of this row, or 0.
    bool is_first = true;
  };
  // An id that is being looked up.
  struct Search {
    uint64_t hash;
    uint32_t position;  // Among the keys.
    uint32_t table;
    size_t offset;  // Of its row, among those of the keys.
    float* row;
  };
  // An id of a step that has not been admitted.
  struct Stranger {
    size_t table;
    uint64_t id;
    float shows;
    float clicks;
  };
  // Of one table on one thread.
  struct Tally {
    std::array<uint64_t, kShards> rows{};  // In either tier.
    std::array<uint64_t, kShards> admissions{};
    std::array<uint64_t, kShards> evictions{};
    uint64_t misses = 0;
  };
  // What belongs to one thread of the team.
  struct Member {
    Arena arena;
    std::vector<RowIndex> tables;
    std::vector<Search> searches;
    std::vector<std::vector<Term>> terms;  // For each table.
    std::vector<Term> chain;
    std::vector<uint32_t> slots;
    std::vector<backend::RowPair> additions;
    std::vector<std::vector<backend::RowPair>> staged;  // For each table.
    std::vector<Stranger> strangers;
    std::vector<Tally> tallies;
    std::vector<float> wide;  // Room for narrow rows.
    std::vector<backend::RowPair> widened;
    std::vector<float> record;
    std::vector<uint32_t> leaving;
    size_t hand_index = 0;  // Where eviction goes on.
    size_t hand = 0;
    bool finite = true;
    optim::Sums sums;
    std::vector<backend::RowPair> measured;
    std::vector<backend::DenseUpdate> updates;
    uint64_t update_calls = 0;
  };

  void lay_out_rows();
  bool owns(size_t member, uint64_t id) const {
    return members_.size() == 1 || member_of_shard_[shard_of(id)] == member;
  }
  template <class Visit>
  void for_own_keys(size_t member, const Keys& keys, const Visit& visit) const;
  Member& member_of(uint64_t id) { return members_[member_of_shard_[shard_of(id)]]; }
  Mark fresh_mark(Mark mark = {.heat = 1}) const;
  float* create_row(Member& own, size_t table, uint64_t id, Unknown unknown);
  float* find_missing(Member& own, size_t table, uint64_t id, Unknown unknown);
  void add_heat(size_t index, float* row) const;
  template <class Visit>
  void find_rows(size_t member, const Keys& keys, Unknown unknown, const Visit& visit);
  template <class Visit>
  void for_own_rows(size_t member, const LaneGradient& gradient, const Visit& visit);
  void stage_dense(size_t member, std::span<const LaneGradient> gradients);
  void stage_rows(size_t member, std::span<const LaneGradient> gradients);
  void sum_terms(Member& own, size_t table);
  std::span<const backend::RowPair> widen(Member& own, size_t table,
                                          std::span<const backend::RowPair> rows) const;
  void narrow(Member& own, size_t table) const;
  void measure_rows(Member& own, const ShardSet& shards);

  void note_sightings(Member& own, size_t table);
  void admit_strangers(Member& own);
  void erase_admitted();
  void shrink_table(size_t table, const ShardSet& part);

  void scan(size_t table, const ShardSet& shards,
            const std::function<void(size_t index, const float* row)>& visit) const;
  float* load(Member& own, size_t table, uint64_t id);
  void erase(size_t thread, size_t index, std::span<const uint32_t> numbers);
  void erase_ids(size_t index, std::span<const uint64_t> ids);
  void note_removal(size_t index, uint64_t id);
  uint64_t resident_bytes() const;
  uint64_t evict(uint64_t bytes);
  uint64_t choose_cold(Member& own, uint64_t bytes, std::span<std::vector<uint32_t>> chosen);

  const Layout& layout_;
  Options options_;
  optim::Program program_;
  ShardSet admitted_;
  const backend::HostDevice& device_;
  Team team_;
  std::vector<Member> members_;
  std::array<size_t, kShards> member_of_shard_{};
  std::vector<uint64_t> seeds_;  // For each parameter.

  std::vector<std::vector<RowRun>> runs_;  // For each table.
  std::vector<RowFormat> formats_;         // For each index, as is the next.
  std::vector<size_t> tables_of_;
  std::vector<size_t> candidates_of_;  // For each table its index, or 0 for none.
  std::vector<uint64_t> zeroed_;
  std::vector<std::vector<Run>> state_runs_;
  DenseStore dense_;

  const float* staged_dense_ = nullptr;
  uint64_t commits_ = 0;
  std::optional<uint64_t> ticks_;
  bool has_examples_ = false;
  optim::Sums sums_;

  std::vector<Watcher*> watchers_;
  std::vector<uint64_t> lookups_;  // For each table.
  uint64_t moves_ = 0;
  uint64_t weighed_bytes_ = 0;  // Of the rows in memory, when there was last room for them.
  uint64_t period_ = 0;
  uint8_t save_ = 0;
  std::optional<Changes> changes_;
  std::vector<std::vector<uint64_t>> expired_;
  std::optional<uint64_t> expired_period_;
};

}  // namespace flotilla::table
